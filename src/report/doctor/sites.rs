//! What differs between sites, and what would get round a filter. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::{
    finding::Finding,
    object::{Bucket, KeyFilter, Name, ObjectId, Site},
    store::Settings,
};

/// What a site replicates, and to whom.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Profile {
    pub hooks: Vec<(Bucket, Settings)>,
    pub routes: Vec<Route>,
    pub max_object_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Route {
    pub to: Site,
    pub filter: KeyFilter,
}

/// A profile, with its hooks ready for look-up.
struct View<'a> {
    name: &'a Site,
    profile: &'a Profile,
    hooks: BTreeMap<&'a Bucket, &'a Settings>,
}

pub(super) fn compare(own: &Site, profiles: &BTreeMap<Site, Profile>) -> Vec<Finding> {
    let views: Vec<_> = profiles.iter().map(|(name, profile)| View::new(name, profile)).collect();
    let Some(ours) = views.iter().find(|view| view.name == own) else {
        return Vec::new();
    };
    let mut findings = Vec::new();
    if ours.hooks.is_empty() && !ours.profile.routes.is_empty() {
        let detail = "no bucket is hooked, so this site sends nothing";
        findings.push(Finding::warning("hooks", detail, "run `rablctl add-hook BUCKET`"));
    }
    for theirs in views.iter().filter(|view| view.name != own) {
        let mut differences = one_sided_hooks(ours, theirs);
        differences.extend(one_sided_hooks(theirs, ours));
        differences.extend(differing_settings(ours, theirs));
        differences.extend(differing_limit(ours, theirs));
        if differences.is_empty() {
            findings.push(Finding::ok(
                "hooks",
                format!("hooks and bucket settings agree with {}", theirs.name),
            ));
        }
        findings.extend(differences);
    }
    findings.extend(ours.profile.routes.iter().filter_map(|route| leak(ours, route, &views)));
    findings
}

impl<'a> View<'a> {
    fn new(name: &'a Site, profile: &'a Profile) -> Self {
        Self {
            name,
            profile,
            hooks: profile.hooks.iter().map(|(bucket, settings)| (bucket, settings)).collect(),
        }
    }

    fn sends_to(&self, other: &Self) -> bool {
        self.profile.routes.iter().any(|route| route.to == other.name)
    }

    /// The sites that a sync from here gives this object to.
    fn passes(&self, id: &ObjectId) -> impl Iterator<Item = &'a Site> {
        let is_hooked = self.hooks.contains_key(&id.bucket);
        let routes =
            self.profile.routes.iter().filter(move |route| is_hooked && route.filter.allows(id));
        routes.map(|route| &route.to)
    }
}

/// On a one-way link, the receiver has no need of hooks.
fn one_sided_hooks(has: &View, lacks: &View) -> Vec<Finding> {
    let is_two_way = has.sends_to(lacks) && lacks.sends_to(has);
    let missing =
        has.hooks.keys().filter(|bucket| is_two_way && !lacks.hooks.contains_key(*bucket));
    let finding = |bucket| {
        Finding::warning(
            "hooks",
            format!(
                "{bucket} is hooked at {} but not at {}, whose writes to it stay there",
                has.name, lacks.name
            ),
            format!("run `rablctl add-hook` for it at {}, unless that is meant", lacks.name),
        )
    };
    missing.map(finding).collect()
}

fn differing_settings(ours: &View, theirs: &View) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (bucket, here) in &ours.hooks {
        let Some(there) = theirs.hooks.get(bucket) else { continue };
        for key in here.keys().chain(there.keys()).collect::<BTreeSet<_>>() {
            let [here, there] =
                [here, there].map(|settings| settings.get(key).map_or("unset", String::as_str));
            if here != there {
                let detail =
                    format!("{bucket} has {key} {here} here, and {there} at {}", theirs.name);
                findings.push(Finding::warning("settings", detail, "set it alike at both sites"));
            }
        }
    }
    findings
}

fn differing_limit(ours: &View, theirs: &View) -> Option<Finding> {
    let [here, there] = [ours, theirs].map(|view| ByteSize(view.profile.max_object_bytes));
    (here != there).then(|| {
        let detail = format!("limits.max_object is {here} here, and {there} at {}", theirs.name);
        Finding::warning(
            "settings",
            detail,
            "set it alike at both sites, or the larger objects may be parked",
        )
    })
}

/// Looks for a key that `route`'s filter holds back, and that other sites would carry there.
fn leak(ours: &View, route: &Route, views: &[View]) -> Option<Finding> {
    if route.filter == KeyFilter::default() {
        return None;
    }
    // Every filter treats a key as it treats the longest of these that the key starts with.
    let filters = views.iter().flat_map(|view| &view.profile.routes).map(|route| &route.filter);
    let rules = filters.flat_map(|filter| filter.only.iter().flatten().chain(&filter.except));
    let prefixes: BTreeSet<_> =
        rules.map(|rule| rule.prefix.clone()).chain([Name::default()]).collect();
    let keys =
        ours.hooks.keys().flat_map(|bucket| prefixes.iter().map(|prefix| bucket.key(prefix)));
    let mut held_back = keys.filter(|id| !route.filter.allows(id));
    let to = &route.to;
    Some(match held_back.find_map(|id| Some((carrier(ours, &id, to, views)?, id))) {
        Some((third, id)) => Finding::failure(
            "filter",
            format!("{id}* is held back from {to}, but a sync at {third} would pass it on"),
            format!(
                "give [peers.{to}] at {third} the same filter, or hold those keys back from {third} too"
            ),
        ),
        None => Finding::ok(
            "filter",
            format!("no site that answered passes on what is held back from {to}"),
        ),
    })
}

/// The site that would hand `id` to `to`, having got it from us over any number of hops.
fn carrier<'a>(ours: &View<'a>, id: &ObjectId, to: &Site, views: &[View<'a>]) -> Option<&'a Site> {
    let mut reached = BTreeSet::from([ours.name]);
    let mut holders = vec![ours];
    while let Some(holder) = holders.pop() {
        for next in holder.passes(id) {
            if next == to {
                return Some(holder.name);
            } else if reached.insert(next) {
                holders.extend(views.iter().find(|view| view.name == next));
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::finding::Level;

    /// A site that hooks `hooks` and has, for each peer, a filter in TOML.
    fn site(hooks: &[&str], routes: &[(&str, &str)]) -> Profile {
        let route = |(to, filter): &(&str, &str)| Route {
            to: (*to).into(),
            filter: toml::from_str(filter).unwrap(),
        };
        Profile {
            hooks: hooks.iter().map(|name| (Bucket::untyped(name), Settings::new())).collect(),
            routes: routes.iter().map(route).collect(),
            max_object_bytes: 1,
        }
    }

    fn complaints<const N: usize>(sites: [(&str, Profile); N]) -> Vec<String> {
        let profiles = sites.map(|(name, profile)| (name.into(), profile)).into();
        let findings = compare(&"a".into(), &profiles).into_iter();
        findings
            .filter(|finding| finding.level != Level::Ok)
            .map(|finding| finding.detail)
            .collect()
    }

    #[test]
    fn a_hook_at_one_end_matters_only_on_a_two_way_link() {
        let sender = || ("a", site(&["users"], &[("b", "")]));
        assert!(complaints([sender(), ("b", site(&[], &[]))]).is_empty());
        assert_eq!(
            complaints([sender(), ("b", site(&[], &[("a", "")]))]),
            ["users is hooked at a but not at b, whose writes to it stay there"]
        );
    }

    #[test]
    fn a_filter_is_only_as_good_as_the_other_sites_filters() {
        const NO_UK: &str = r#"except = [{ prefix = "uk/" }]"#;
        let a = || ("a", site(&["users"], &[("b", ""), ("c", NO_UK)]));
        let b = |hooks, filter| ("b", site(hooks, &[("c", filter)]));
        let leak =
            |at| [format!("users/uk/* is held back from c, but a sync at {at} would pass it on")];
        assert_eq!(complaints([a(), b(&["users"], "")]), leak("b"));
        assert_eq!(
            complaints([a(), b(&["users"], r#"except = [{ prefix = "uk/nhs" }]"#)]),
            leak("b")
        );
        assert_eq!(complaints([a(), b(&["users"], r#"only = [{ prefix = "uk/open" }]"#)]).len(), 1);
        assert!(complaints([a(), b(&["users"], NO_UK)]).is_empty());
        assert!(complaints([a(), b(&["users"], r#"except = [{ prefix = "u" }]"#)]).is_empty());
        assert!(complaints([a(), b(&["orders"], "")]).is_empty());

        let by_way_of_d = ("b", site(&["users"], &[("a", ""), ("d", "")]));
        assert_eq!(
            complaints([a(), by_way_of_d, ("d", site(&["users"], &[("c", "")]))]),
            leak("d")
        );
    }
}
