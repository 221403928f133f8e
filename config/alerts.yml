# Prometheus alert rules. They expect the daemons to be scraped under the job name `rabl`.
groups:
  - name: rabl
    rules:
      - alert: RablDown
        expr: up{job="rabl"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          mend: Start rabld, and read its log.

      - alert: RablStoreDown
        expr: rabl_store_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot use its store"
          mend: "`rablctl health` names the cause."

      # A stopped link lags too, and is not excused: the peer lacks those writes all the same.
      - alert: RablLagging
        expr: rabl_lag_seconds > 30
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.peer }} is {{ $value | humanizeDuration }} behind {{ $labels.instance }}"
          mend: "`rablctl status` shows the cause, and when it will catch up."

      - alert: RablLinkDown
        expr: rabl_link_up == 0 unless rabl_link_stopped == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The link between {{ $labels.instance }} and {{ $labels.peer }} is down"
          mend: "`rablctl doctor` finds the broken step."

      - alert: RablLinkStopped
        expr: rabl_link_stopped == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "The link between {{ $labels.instance }} and {{ $labels.peer }} was left stopped"
          mend: "Run `rablctl start` at the site that stopped it."

      - alert: RablNotCatchingUp
        expr: rabl_catch_up_eta_seconds == +Inf and rabl_link_up == 1 and rabl_lag_seconds > 30
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} takes writes faster than {{ $labels.peer }} applies them"
          mend: Raise the link's bandwidth or window, or look at the peer's store.

      - alert: RablSyncOwed
        expr: rabl_sync_owed == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has owed {{ $labels.peer }} a sync for an hour"
          mend: "`rablctl sync` shows its progress, or why it fails."

      - alert: RablParkedItems
        expr: rabl_parked_items > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has parked {{ $value }} items of its link with {{ $labels.peer }}"
          mend: "`rablctl parked list` gives the reasons. Mend them, then `rablctl parked retry` or `discard`."

      - alert: RablClockSkew
        expr: abs(rabl_clock_skew_seconds) > 5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The clocks of {{ $labels.instance }} and {{ $labels.peer }} are {{ $value | humanizeDuration }} apart"
          mend: Check NTP. Nothing is lost, but the fast clock wins conflicts.

      - alert: RablDiskFilling
        expr: predict_linear(rabl_disk_free_bytes[1h], 4 * 3600) < 0 or rabl_disk_free_bytes < 2^30
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The disk of {{ $labels.instance }} has under 1 GiB free, or will be full within 4 hours"
          mend: Free some space under data_dir. Writes are refused on a full disk.
