{{- /* Comparing the values with the cluster. */ -}}

{{- /* weave.cluster, with the parts of its DaemonSet by name. "adopting" means that this release does not own that yet. */ -}}
{{- define "weave.live" -}}
  {{- $cluster := include "weave.cluster" . | fromJson -}}
  {{- $live := dict "containers" dict "volumes" dict "env" dict "order" list | merge (omit $cluster "daemonSet") -}}
  {{- with $cluster.daemonSet -}}
    {{- $annotations := .metadata.annotations | default dict -}}
    {{- $owner := list (get $annotations "meta.helm.sh/release-namespace") (get $annotations "meta.helm.sh/release-name") -}}
    {{- $_ := set $live "adopting" (deepEqual $owner (list $.Release.Namespace $.Release.Name) | not) -}}
    {{- range .spec.template.spec.containers }}{{ $_ := set $live.containers .name . }}{{ end -}}
    {{- range .spec.template.spec.volumes }}{{ $_ := set $live.volumes .name (dig "hostPath" "path" "" .) }}{{ end -}}
    {{- range dig "weave" "env" list $live.containers -}}
      {{- $_ := set $live.env .name . -}}
      {{- $_ := set $live "order" (append $live.order .name) -}}
    {{- end -}}
  {{- end -}}
  {{- toJson $live -}}
{{- end -}}

{{- /* (list NAME TEXT): one form for all the ways to write a variable that the agent reads alike. */ -}}
{{- define "weave.meaning" -}}
  {{- $name := first . -}}
  {{- if eq $name "IPALLOC_RANGE" -}}
    {{- include "weave.items" (last .) | default (include "weave.defaultRange" .) -}}
  {{- else if has $name (list "WEAVE_TRUSTED_SUBNETS" "WEAVE_ENCRYPTION" "WEAVE_MTU" "WEAVE_PREVIOUS_RANGE" "WEAVE_FIXED_RANGE") -}}
    {{- include "weave.items" (last .) -}}
  {{- else if eq $name "WEAVE_MULTICAST" -}}
    {{- include "weave.multicastMode" (last .) -}}
  {{- else if eq $name "WEAVE_DIRECT_ROUTING" -}}
    {{- include "weave.isOn" (last .) -}}
  {{- else -}}
    {{- last . -}}
  {{- end -}}
{{- end -}}

{{- /*
(list VARIABLES LIVE): the variables as a JSON list of names and values. Any change to a pod template restarts the agents,
so those that the DaemonSet has already keep their order and their spelling.
*/ -}}
{{- define "weave.env" -}}
  {{- $variables := first . -}}
  {{- $live := last . -}}
  {{- $env := list -}}
  {{- range $name := concat $live.order (keys $variables | sortAlpha) | uniq -}}
    {{- if hasKey $variables $name -}}
      {{- $text := get $variables $name -}}
      {{- $liveText := dig $name "value" "" $live.env -}}
      {{- $alike := eq (include "weave.meaning" (list $name $text)) (include "weave.meaning" (list $name $liveText)) -}}
      {{- if not (and $live.containers $alike $text) -}}
        {{- $env = append $env (dict "name" $name "value" $text) -}}
      {{- else if $liveText -}}
        {{- $env = append $env (dict "name" $name "value" $liveText) -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
  {{- toJson $env -}}
{{- end -}}

{{- /* (list ROOT LIVE): fails unless the DaemonSet can be taken over without harm to the network. */ -}}
{{- define "weave.checkAdoption" -}}
  {{- $root := first . -}}
  {{- $live := last . -}}
  {{- $command := dig "weave" "command" list $live.containers | join " " -}}
  {{- if or (hasKey $live.containers "weave-npc") (ne $command "/home/weave/weave-kube") -}}
    {{- fail "the DaemonSet kube-system/weave-net is Weave Net's, which this chart cannot adopt; set migration.from=weave-net and migration.step=switch: see docs/migration.md" -}}
  {{- end -}}
  {{- $differences := list -}}

  {{- $range := include "weave.meaning" (list "IPALLOC_RANGE" (dig "IPALLOC_RANGE" "value" "" $live.env)) -}}
  {{- if ne $range (include "weave.meaning" (list "IPALLOC_RANGE" (include "weave.range" $root))) -}}
    {{- $differences = append $differences (printf "--set 'range={%s}'" $range) -}}
  {{- end -}}

  {{- $directories := include "weave.directories" $root | fromJson -}}
  {{- range $key, $volume := dict "binDir" "cni-bin" "confDir" "cni-conf" -}}
    {{- $path := get $live.volumes $volume -}}
    {{- if and $path (ne (clean $path) (get $directories $key)) -}}
      {{- $differences = append $differences (printf "--set 'cni.%s=%s'" $key $path) -}}
    {{- end -}}
  {{- end -}}

  {{- $differences = append $differences (include "weave.encryptionDifference" .) -}}

  {{- /* Another image is an upgrade, but no node can pull the default one. */ -}}
  {{- $image := $live.containers.weave.image -}}
  {{- if and (include "weave.image" $root | hasPrefix "weave-cni.internal/") (not (hasPrefix "weave-cni.internal/" $image)) -}}
    {{- $tag := regexFind "(:[\\w.-]+)?(@sha256:\\w+)?$" $image -}}
    {{- $differences = append $differences (printf "--set image.repository=%s --set-string image.tag=%s"
        (trimSuffix $tag $image) (hasPrefix ":" $tag | ternary (trimPrefix ":" $tag) (print "latest" $tag))) -}}
  {{- end -}}

  {{- with compact $differences -}}
    {{- fail (printf "the DaemonSet kube-system/weave-net has other settings than these values; to adopt it, add: %s" (join " " .)) -}}
  {{- end -}}
{{- end -}}

{{- /* (list ROOT LIVE): the flags that would keep the DaemonSet's encryption as it is, or nothing. */ -}}
{{- define "weave.encryptionDifference" -}}
  {{- $root := first . -}}
  {{- $live := last . -}}
  {{- $secret := dig "WEAVE_PASSWORD" "valueFrom" "secretKeyRef" dict $live.env -}}
  {{- if and (hasKey $live.env "WEAVE_PASSWORD") (ne (get $secret "key") "weave-passwd") -}}
    {{- fail (print "the DaemonSet kube-system/weave-net does not take WEAVE_PASSWORD from a Secret's key weave-passwd; "
        "put the same password there, and refer to it as deploy/weave-net.yaml does: see docs/encryption.md") -}}
  {{- end -}}
  {{- $liveMode := include "weave.items" (dig "WEAVE_ENCRYPTION" "value" "" $live.env) -}}
  {{- $mode := include "weave.encryptionMode" $root -}}
  {{- if and $secret (ne $secret.name (trim $root.Values.encryption.secretName)) -}}
    --set encryption.secretName={{ $secret.name }}{{ if ne $liveMode $mode }} --set encryption.mode={{ $liveMode }}{{ end }}
  {{- else -}}
    {{- /* With no mode, an agent requires encryption if it has a password. */ -}}
    {{- $liveMode = $liveMode | default (and $secret $live.hasPassword | empty | ternary "off" "required") -}}
    {{- if ne $liveMode ($mode | default ($live.hasPassword | ternary "required" "off")) -}}
      --set encryption.mode={{ $liveMode }}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- /* (list ROOT LIVE). The pod's reference to the Secret is optional in every mode, as in deploy/weave-net.yaml. */ -}}
{{- define "weave.checkPassword" -}}
  {{- $root := first . -}}
  {{- $live := last . -}}
  {{- $mode := include "weave.encryptionMode" $root -}}
  {{- if and $live.connected (not $live.hasPassword) (has $mode (list "required" "optional")) -}}
    {{- fail (printf "encryption.mode is %s, but kube-system has no Secret %s with the key weave-passwd; create it first: %s"
        $mode (trim $root.Values.encryption.secretName) (include "weave.createSecret" $root)) -}}
  {{- end -}}
{{- end -}}
