{{- /* A move from another network: see docs/migration.md. */ -}}

{{- /* The step, or nothing for a plain install. */ -}}
{{- define "weave.moveStep" -}}
  {{- $step := include "weave.word" (dig "step" "" (.Values.migration | default dict)) -}}
  {{- if and $step (not (include "weave.word" .Values.migration.from)) -}}
    {{- fail "migration.step needs migration.from: weave-net or flannel" -}}
  {{- end -}}
  {{- $step -}}
{{- end -}}

{{- /* Of the DaemonSet and its account. Weave Net has the usual one. */ -}}
{{- define "weave.name" -}}
  weave-net{{ if include "weave.moveStep" . }}-migration{{ end }}
{{- end -}}

{{- /* (list ROOT LIVE): fails if the values would take the agents of a move from nodes that need them, or begin one at its end. */ -}}
{{- define "weave.checkMove" -}}
  {{- $step := include "weave.moveStep" (first .) -}}
  {{- $live := last . -}}
  {{- $unfinished := list -}}
  {{- range $name, $state := $live.moves -}}
    {{- if ne $state "done" }}{{ $unfinished = append $unfinished (printf "%s is %s" $name $state) }}{{ end -}}
  {{- end -}}
  {{- if and (not $step) $unfinished -}}
    {{- fail (printf "a move is under way, and %s; set migration.step=finish and wait until every node is done, or set it to rollback and then uninstall"
        (first $unfinished)) -}}
  {{- else if and $step (eq (dig "weave" "command" list $live.containers | join " ") "/home/weave/weave-kube") -}}
    {{- fail "the cluster runs weave-cni already; remove migration.step" -}}
  {{- end -}}
{{- end -}}
