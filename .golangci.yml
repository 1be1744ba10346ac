version: "2"

linters:
  enable:
    - depguard
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - revive
    - unconvert
    - unparam
  settings:
    depguard:
      rules:
        ipam:
          files: ["**/ipam/*.go"]
          deny:
            - {pkg: github.com/containernetworking, desc: ipam knows no CNI}
            - {pkg: github.com/vishvananda, desc: ipam knows no netlink}
            - {pkg: weave-cni/netutil, desc: ipam knows no netlink}
            - {pkg: weave-cni/plugin, desc: imports point one way}
        netutil:
          files: ["**/netutil/*.go"]
          deny:
            - {pkg: github.com/containernetworking, desc: netutil knows no CNI}
            - {pkg: weave-cni/ipam, desc: netutil knows no leases}
            - {pkg: weave-cni/plugin, desc: imports point one way}
        every-pod-pays:
          # All but the agent, whose report the operator's tool reads.
          files: ["!$test", "!**/cmd/weave-kube/**", "!**/internal/agent/**", "!**/tools/**"]
          deny:
            - {pkg: k8s.io, desc: the plugin links no Kubernetes}
            - {pkg: net/http, desc: it is slow to start}
            - {pkg: github.com/containernetworking/cni/pkg/invoke, desc: it links OpenTelemetry}
            - {pkg: github.com/containernetworking/cni/libcni, desc: it links OpenTelemetry}
            - {pkg: github.com/containernetworking/plugins/pkg/ipam, desc: it links OpenTelemetry}
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [weave-cni]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
