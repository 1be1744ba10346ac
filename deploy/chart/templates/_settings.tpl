{{- /* What the values come to. A template that gives a map gives it as JSON. */ -}}

{{- define "weave.defaultRange" }}10.32.0.0/12{{ end -}}

{{- define "weave.preset" -}}
  {{- $presets := .Files.Get "presets.yaml" | fromYaml -}}
  {{- $preset := get $presets (include "weave.word" .Values.preset | default "default") -}}
  {{- if not $preset -}}
    {{- fail (printf "preset is %q, and must be one of %s; for another distribution set cni.binDir, cni.confDir and range"
        .Values.preset (keys $presets | sortAlpha | join ", ")) -}}
  {{- end -}}
  {{- toJson $preset -}}
{{- end -}}

{{- /* binDir and confDir. */ -}}
{{- define "weave.directories" -}}
  {{- $preset := include "weave.preset" . | fromJson -}}
  {{- $directories := dict -}}
  {{- range $key := list "binDir" "confDir" -}}
    {{- $_ := get $.Values.cni $key | trim | default (get $preset $key) | clean | set $directories $key -}}
  {{- end -}}
  {{- toJson $directories -}}
{{- end -}}

{{- define "weave.image" -}}
  {{- $tag := .Values.image.tag -}}
  {{- /* By now 1.0 is 1, and 1.10 is 1.1. A large whole number, such as a date, has lost nothing. */ -}}
  {{- if and (kindIs "float64" $tag) (not (regexMatch "^\\d{3,15}$" (toJson $tag))) -}}
    {{- fail (printf "image.tag was read as the number %v, which may not be what you wrote; put it in quotes, or use --set-string" $tag) -}}
  {{- end -}}
  {{- trim .Values.image.repository }}:{{ include "weave.text" $tag | trim -}}
{{- end -}}

{{- define "weave.range" -}}
  {{- $range := include "weave.subnets" (list "range" .Values.range) | default (include "weave.preset" . | fromJson).range | default "" -}}
  {{- if regexMatch "\\..*,.*\\.|:.*,.*:" $range -}}
    {{- fail (printf "range is %s, and may have only one subnet of each family" $range) -}}
  {{- end -}}
  {{- $range -}}
{{- end -}}

{{- define "weave.mtu" -}}
  {{- $mtu := include "weave.word" .Values.mtu | atoi -}}
  {{- $least := ternary 1280 576 (include "weave.range" . | contains ":") -}}
  {{- if and $mtu (or (lt $mtu $least) (gt $mtu 65465)) -}}
    {{- fail (printf "mtu is %d, and must be from %d to 65465, or 0 to have it detected" $mtu $least) -}}
  {{- end -}}
  {{- $mtu | default "" -}}
{{- end -}}

{{- define "weave.encryptionMode" -}}
  {{- $mode := include "weave.word" .Values.encryption.mode | replace "false" "off" -}}
  {{- if eq $mode "true" -}}
    {{- fail "encryption.mode must be required, optional or off" -}}
  {{- end -}}
  {{- $mode -}}
{{- end -}}

{{- /* Empty for on. YAML reads on and off with no quotes as true and false. */ -}}
{{- define "weave.multicastMode" -}}
  {{- $mode := include "weave.word" . -}}
  {{- if has $mode (list "off" "false" "0") -}}
    off
  {{- else if eq $mode "all" -}}
    all
  {{- else if not (has $mode (list "" "on" "true" "1")) -}}
    {{- fail (printf "multicast.mode is %q, and must be on, off or all" $mode) -}}
  {{- end -}}
{{- end -}}

{{- define "weave.floodLimit" -}}
  {{- $limit := include "weave.word" (.Values.multicast | default dict).floodLimit | atoi -}}
  {{- if gt $limit 100000000 -}}
    {{- fail (printf "multicast.floodLimit is %d, and must be from 1 to 100000000, or 0 for the default" $limit) -}}
  {{- end -}}
  {{- $limit | default "" -}}
{{- end -}}

{{- define "weave.trustedSubnets" -}}
  {{- $subnets := include "weave.subnets" (list "encryption.trustedSubnets" .Values.encryption.trustedSubnets) -}}
  {{- if gt (splitList "," $subnets | len) 64 -}}
    {{- fail "encryption.trustedSubnets may have 64 subnets; merge some" -}}
  {{- end -}}
  {{- $subnets -}}
{{- end -}}

{{- define "weave.createSecret" -}}
  {{- $name := trim .Values.encryption.secretName -}}
  kubectl create secret generic -n kube-system {{ $name }} --from-literal "weave-passwd=$(openssl rand -base64 32)"
{{- end -}}

{{- /* The agent's variables, but for its name and passwords. What is left at its default has none. */ -}}
{{- define "weave.variables" -}}
  {{- $own := list
      (list "IPALLOC_RANGE" "range" (include "weave.range" .))
      (list "WEAVE_PREVIOUS_RANGE" "previousRange" (include "weave.subnets" (list "previousRange" .Values.previousRange)))
      (list "WEAVE_FIXED_RANGE" "fixedRange" (include "weave.subnets" (list "fixedRange" .Values.fixedRange)))
      (list "WEAVE_MIGRATE_FROM" "migration.from" (and (include "weave.moveStep" .) (include "weave.word" .Values.migration.from)))
      (list "WEAVE_MTU" "mtu" (include "weave.mtu" .))
      (list "WEAVE_DIRECT_ROUTING" "directRouting" (include "weave.isOn" .Values.directRouting | replace "true" "1"))
      (list "EXPECT_NPC" "networkPolicy" (empty (include "weave.enforcesPolicy" .) | ternary "0" ""))
      (list "WEAVE_MULTICAST" "multicast.mode" (include "weave.multicastMode" (.Values.multicast | default dict).mode))
      (list "WEAVE_MULTICAST_FLOOD_LIMIT" "multicast.floodLimit" (include "weave.floodLimit" .))
      (list "WEAVE_ENCRYPTION" "encryption.mode" (include "weave.encryptionMode" .))
      (list "WEAVE_TRUSTED_SUBNETS" "encryption.trustedSubnets" (include "weave.trustedSubnets" .)) -}}
  {{- $variables := print (include "weave.strings" .Values.env) "\n" | fromYaml -}}
  {{- range $name, $text := $variables -}}
    {{- $isArgs := regexMatch "(?i)^extra_?args$" $name -}}
    {{- $hasPasswordFlag := and $isArgs (regexMatch "(?i)(^|[\\s\"'])-[\\w-]*(pass|pwd|secret)" $text) -}}
    {{- if or (regexMatch "(?i)pass|pa?sw|pwd|secret" $name) $hasPasswordFlag -}}
      {{- fail (printf "env.%s looks like a password, which Helm would store and show; remove it, and put the password in the Secret: %s"
          $name (include "weave.createSecret" $)) -}}
    {{- else if and $isArgs (contains "-trusted-subnets" $text) (include "weave.trustedSubnets" $) -}}
      {{- fail (printf "env.%s has --trusted-subnets, which encryption.trustedSubnets sets too; remove the flag" $name) -}}
    {{- else if eq (upper $name) "HOSTNAME" -}}
      {{- fail (printf "env.%s cannot be set: it is always the Node's name" $name) -}}
    {{- end -}}
    {{- range $own -}}
      {{- if eq (upper $name) (first .) -}}
        {{- fail (printf "env.%s has a value of its own; set %s instead" $name (index . 1)) -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
  {{- range $own -}}
    {{- if last . }}{{ $_ := set $variables (first .) (last .) }}{{ end -}}
  {{- end -}}
  {{- if include "weave.moveStep" . -}}
    {{- $_ := set (set $variables "WEAVE_HTTP_ADDR" "127.0.0.1:6787") "WEAVE_METRICS_ADDR" "0.0.0.0:6788" -}}
  {{- end -}}
  {{- toJson $variables -}}
{{- end -}}

{{- /* (list VARIABLES NAME DEFAULT): the host and port at which the kubelet reaches one of the agent's listeners. */ -}}
{{- define "weave.listener" -}}
  {{- $address := get (first .) (index . 1) | trim | default (last .) -}}
  {{- if not (regexMatch "^[\\w.:\\[\\]-]*:[1-9]\\d{0,4}$" $address) -}}
    {{- fail (printf "env.%s is %q, and must be an address and a port, like %s" (index . 1) $address (last .)) -}}
  {{- end -}}
  {{- $host := regexReplaceAll ":\\d+$" $address "" | trimAll "[]" -}}
  {{- $host = has $host (list "" "0.0.0.0" "::") | ternary "127.0.0.1" $host -}}
  {{- dict "host" $host "port" (splitList ":" $address | last) | toJson -}}
{{- end -}}

{{- define "weave.admissionPolicy" -}}
  {{- $wanted := include "weave.word" .Values.admissionPolicy | default "auto" -}}
  {{- $version := .Capabilities.KubeVersion.Version -}}
  {{- $tokensNameNodes := semverCompare ">=1.30.0-0" $version -}}
  {{- $served := .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy" -}}
  {{- if and (eq $wanted "true") (not $tokensNameNodes) -}}
    {{- fail (printf "admissionPolicy needs Kubernetes 1.30 or later, and this is %s; set it to auto or false" $version) -}}
  {{- else if or (eq $wanted "true") (and (eq $wanted "auto") $tokensNameNodes $served) -}}
    true
  {{- end -}}
{{- end -}}

{{- /* Whether the release holds each agent to its own node. During a move that would hold Weave Net too, whose account has our name. */ -}}
{{- define "weave.holdsAgents" -}}
  {{- if and (include "weave.admissionPolicy" .) (not (include "weave.moveStep" .)) }}true{{ end -}}
{{- end -}}

{{- define "weave.enforcesPolicy" -}}
  {{- if not (has (include "weave.word" .Values.networkPolicy) (list "false" "0")) }}true{{ end -}}
{{- end -}}
