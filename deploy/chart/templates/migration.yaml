{{- with include "weave.moveStep" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: weave-net-migration
  namespace: kube-system
  labels:
    name: weave-net-migration
data:
  version: "1"
  step: {{ . }}
  {{- with include "weave.word" $.Values.migration.through }}
  through: {{ quote . }}
  {{- end }}
  {{- with include "weave.word" $.Values.migration.attempt }}
  attempt: {{ quote . }}
  {{- end }}
{{- $enforces := not (has (include "weave.word" $.Values.networkPolicy) (list "false" "0")) }}
{{- if and (eq (include "weave.word" $.Values.migration.from) "flannel") (ne . "rollback") $enforces (include "weave.admissionPolicy" $) }}
---
{{ $.Files.Get "flannel-join.yaml" }}
{{- end }}
{{- end }}
