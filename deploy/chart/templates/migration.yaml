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
{{- $fromFlannel := eq (include "weave.word" $.Values.migration.from) "flannel" }}
{{- if and $fromFlannel (ne . "rollback") (include "weave.enforcesPolicy" $) (include "weave.admissionPolicy" $) }}
---
{{ $.Files.Get "flannel-join.yaml" }}
{{- end }}
{{- end }}
