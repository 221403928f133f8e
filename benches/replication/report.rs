//! Figures, collected by measure and system.

use comfy_table::{CellAlignment, Table, presets};

#[derive(Default)]
pub struct Report {
    figures: Vec<Figure>,
}

struct Figure {
    system: String,
    measure: String,
    value: f64,
}

impl Report {
    pub fn add(&mut self, system: &str, measure: &str, value: f64) {
        eprintln!("{system}: {measure}: {}", rounded(value));
        self.figures.push(Figure { system: system.into(), measure: measure.into(), value });
    }

    /// A row for each measure, with the median of its rounds, and the first system's ratio to each other.
    pub fn table(&self) -> Table {
        let systems = self.distinct(|figure| &figure.system);
        let mut header = vec![String::new()];
        header.extend(systems.iter().map(|system| system.to_string()));
        let others = systems.iter().skip(1);
        header.extend(others.map(|other| format!("{} / {other}", systems[0])));

        let mut table = Table::new();
        table.load_style(presets::ASCII_MARKDOWN).set_header(header);
        for measure in self.distinct(|figure| &figure.measure) {
            let medians: Vec<_> = systems.iter().map(|s| self.median(s, measure)).collect();
            let ratios = medians[1..].iter().map(|&other| Some(medians[0]? / other?));
            let values = medians.iter().copied().chain(ratios);
            let cells = values.map(|value| value.map(rounded).unwrap_or_default());
            table.add_row([measure.to_owned()].into_iter().chain(cells));
        }
        for column in table.column_iter_mut().skip(1) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        table
    }

    fn distinct(&self, field: impl Fn(&Figure) -> &str) -> Vec<&str> {
        let mut names = Vec::new();
        for name in self.figures.iter().map(field) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        names
    }

    fn median(&self, system: &str, measure: &str) -> Option<f64> {
        let rounds = self.figures.iter();
        let rounds = rounds.filter(|figure| figure.system == system && figure.measure == measure);
        let mut values: Vec<f64> = rounds.map(|figure| figure.value).collect();
        values.sort_by(f64::total_cmp);
        let below = values.get(values.len().checked_sub(1)? / 2)?;
        Some(below.midpoint(values[values.len() / 2]))
    }
}

fn rounded(value: f64) -> String {
    let decimals = match value {
        100.0.. => 0,
        10.0.. => 1,
        1.0.. => 2,
        _ => 3,
    };
    format!("{value:.decimals$}")
}
