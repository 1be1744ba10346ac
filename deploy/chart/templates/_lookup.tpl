{{- /* All that the chart reads from the cluster. Under "helm template" it finds nothing, and "connected" is false. */ -}}
{{- define "weave.cluster" -}}
  {{- $secret := lookup "v1" "Secret" "kube-system" (trim .Values.encryption.secretName) -}}
  {{- $moves := dict -}}
  {{- if lookup "v1" "ConfigMap" "kube-system" "weave-net-migration" -}}
    {{- range (lookup "v1" "Node" "" "").items -}}
      {{- $name := .metadata.name -}}
      {{- with dig "annotations" "weave-cni.internal/migration" "" .metadata }}{{ $_ := set $moves $name (fromJson .).state }}{{ end -}}
    {{- end -}}
  {{- end -}}
  {{- dict
      "moves" $moves
      "connected" (lookup "v1" "Namespace" "" "kube-system" | empty | not)
      "hasPassword" (dig "data" "weave-passwd" "" $secret | empty | not)
      "daemonSet" (lookup "apps/v1" "DaemonSet" "kube-system" "weave-net") | toJson -}}
{{- end -}}
