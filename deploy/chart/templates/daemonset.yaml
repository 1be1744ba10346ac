{{- $name := include "weave.name" . -}}
{{- $live := include "weave.live" . | fromJson -}}
{{- $variables := include "weave.variables" . | fromJson -}}
{{- include "weave.checkMove" (list . $live) -}}
{{- if include "weave.moveStep" . }}{{ $live = dict "connected" $live.connected "hasPassword" $live.hasPassword "order" list "env" dict }}{{ end -}}
{{- if $live.adopting }}{{ include "weave.checkAdoption" (list . $live) }}{{ end -}}
{{- include "weave.checkPassword" (list . $live) -}}
{{- $directories := include "weave.directories" . | fromJson -}}
{{- $http := include "weave.listener" (list $variables "WEAVE_HTTP_ADDR" "127.0.0.1:6784") | fromJson -}}
{{- $metrics := include "weave.listener" (list $variables "WEAVE_METRICS_ADDR" "0.0.0.0:6782") | fromJson -}}
{{- $pullPolicies := dict "always" "Always" "ifnotpresent" "IfNotPresent" "never" "Never" -}}
{{- $secret := trim .Values.encryption.secretName | toYaml -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: kube-system
  labels:
    name: {{ $name }}
spec:
  selector:
    matchLabels:
      name: {{ $name }}
  minReadySeconds: 5
  updateStrategy:
    type: RollingUpdate
  template:
    metadata:
      labels:
        name: {{ $name }}
    spec:
      serviceAccountName: {{ $name }}
      priorityClassName: system-node-critical
      hostNetwork: true
      enableServiceLinks: false # a Service named weave would set WEAVE_PORT
      dnsPolicy: Default # the cluster's DNS needs the pod network
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range kindIs "string" . | ternary (regexFindAll "[^\\s,]+" (toString .) -1) . }}
        - name: {{ if kindIs "map" . }}{{ trim .name | quote }}{{ else }}{{ trim . | quote }}{{ end }}
        {{- end }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- include "weave.strings" . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- range . }}
        {{- $value := include "weave.strings" (pick . "value") | fromYaml }}
        {{- omit . "value" | merge $value | list | toYaml | nindent 8 }}
        {{- end }}
      {{- end }}
      containers:
        - name: weave
          image: {{ include "weave.image" . | toYaml }}
          imagePullPolicy: {{ get $pullPolicies (include "weave.word" .Values.image.pullPolicy) }}
          command: [/home/weave/weave-kube]
          env:
            - name: HOSTNAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            # The Secret turns encryption on: see docs/encryption.md.
            - name: WEAVE_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ $secret }}, key: weave-passwd, optional: true}
            - name: WEAVE_PREVIOUS_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ $secret }}, key: previous, optional: true}
            {{- range include "weave.env" (list $variables $live) | fromJsonArray }}
            - name: {{ quote .name }}
              value: {{ quote .value }}
            {{- else }}
            # With no IPALLOC_RANGE the range is 10.32.0.0/12. The manifest leaves it out,
            # so that applying it again keeps a value from "kubectl set env".
            # - name: IPALLOC_RANGE
            #   value: 10.32.0.0/12,fd00:32::/64
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ $metrics.port }}}
          readinessProbe:
            httpGet: {host: {{ quote $http.host }}, port: {{ $http.port }}, path: /status}
            periodSeconds: 5
          livenessProbe:
            httpGet: {host: {{ quote $http.host }}, port: {{ $http.port }}, path: /healthz}
            periodSeconds: 20
            timeoutSeconds: 5
          {{- with .Values.resources }}
          resources:
            {{- range $kind, $quantities := . }}
            {{- with $quantities }}
            {{ $kind }}:
              {{- include "weave.strings" . | nindent 14 }}
            {{- end }}
            {{- end }}
          {{- end }}
          securityContext:
            privileged: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: cni-bin, mountPath: /opt/cni/bin}
            - {name: cni-conf, mountPath: /etc/cni/net.d}
            - {name: weavedb, mountPath: /var/lib/weave}
            - {name: leases, mountPath: /run/weave}
            # For the host's own iptables and modprobe, and for the doctor.
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: xtables-lock, mountPath: /host/run/xtables.lock}
      volumes:
        # Change these two paths, and nothing else, if the runtime uses other directories.
        - name: cni-bin
          hostPath: {path: {{ quote $directories.binDir }}, type: DirectoryOrCreate}
        - name: cni-conf
          hostPath: {path: {{ quote $directories.confDir }}, type: DirectoryOrCreate}
        - name: weavedb
          hostPath: {path: /var/lib/weave, type: DirectoryOrCreate}
        - name: leases
          hostPath: {path: /run/weave, type: DirectoryOrCreate}
        - name: host
          hostPath: {path: /}
        - name: xtables-lock
          hostPath: {path: /run/xtables.lock, type: FileOrCreate}
