# A plain Prometheus rule file. With monitoring.alerts, the chart wraps it in a PrometheusRule.
groups:
  - name: cardshare
    rules:
      - alert: CardshareWebhookDown
        expr: absent(up{job="cardshare-webhook"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No webhook replica answers, so no share pod can be created.
          description: Run `cardshare doctor`. Other pods are not affected.

      - alert: CardshareBooksStale
        expr: absent(cardshare_books_synced == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No extender follows the cluster, so no share pod is placed.
          description: Run `cardshare doctor`, and read the extender's log in the cardshare-scheduler pods.

      - alert: CardshareAgentDown
        expr: up{job="cardshare-agent"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.node }} does not answer.
          description: Running pods go on, but new share pods on that node wait. Run `cardshare doctor`.

      - alert: CardshareCertificateExpiring
        # The built-in serving certificate is renewed with more than two days left.
        expr: min by (certificate) (cardshare_certificate_expiry_timestamp_seconds) - time() < 2 * 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The webhook's {{ $labels.certificate }} certificate has less than two days left.
          description: Once it expires, no share pod can be created. Renew it, or read the webhook's log.

      - alert: CardshareAdmissionCrashing
        # A series is born at its first crash, which `increase` alone would miss.
        expr: >-
          increase(cardshare_admission_reviews_total{reason="crash"}[15m]) > 0
          or (cardshare_admission_reviews_total{reason="crash"}
          unless cardshare_admission_reviews_total{reason="crash"} offset 15m)
        labels: {severity: warning}
        annotations:
          summary: A check crashed, and its request was refused.
          description: This is a bug in cardshare. The webhook's log has the traceback.

      - alert: CardshareAdmissionSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(cardshare_admission_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than 1% of reviews take the webhook over a second.
          description: Give the webhook more CPU or more replicas.

      - alert: CardshareBindsFailing
        expr: sum(rate(cardshare_binds_total{outcome=~"refused|unknown"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The API server keeps refusing, or not answering, the extender's binds.
          description: The extender's log and the pods' events have the cause.

      - alert: CardsharePodsWaiting
        expr: max by (reason) (cardshare_waiting_pods) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Share pods have been waiting for 30 minutes, for the reason {{ $labels.reason }}.
          description: "`cardshare status` lists them, and `cardshare why POD` says what would let one run."

      - alert: CardshareCardFaulty
        expr: cardshare_card_healthy == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The card {{ $labels.card }} on {{ $labels.node }} takes no new pods.
          description: "`cardshare status {{ $labels.node }}` says why."

      - alert: CardshareUnbookedUse
        expr: cardshare_card_used_memory_bytes - cardshare_card_booked_memory_bytes > 512 * 1024 * 1024
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The card {{ $labels.card }} on {{ $labels.node }} has more memory in use than is booked.
          description: >-
            Something uses it outside the hook: graphics, a pod with no share, or an image that ignores
            /etc/ld.so.preload. Look for a pod on that card whose hook is not loaded.
