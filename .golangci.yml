version: "2"

linters:
  enable:
    - depguard
    - errorlint
    - gocritic
    - lll
    - misspell
    - nilerr
    - revive
    - unconvert
    - unparam
  settings:
    lll: {line-length: 140, tab-width: 4}
    # The layers of docs/architecture.md, from the bottom. A rule with "allow" lists all the packages of ours that may be imported.
    depguard:
      rules:
        leaves:
          files: ["**/internal/{netwatch,safefile,usertext,failpoint,version}/*.go"]
          deny: &nothing-else-of-ours
            - {pkg: weave-cni/, desc: imports point down the layers in docs/architecture.md}
        ipam:
          list-mode: lax
          files: ["**/ipam/*.go"]
          allow: [weave-cni/internal/failpoint, weave-cni/internal/safefile, weave-cni/internal/usertext]
          deny:
            - {pkg: weave-cni/, desc: ipam imports only leaves}
            - {pkg: github.com/containernetworking, desc: ipam knows no CNI}
            - {pkg: github.com/vishvananda, desc: ipam knows no netlink}
        netutil:
          list-mode: lax
          files: ["**/netutil/*.go"]
          allow: [weave-cni/internal/failpoint, weave-cni/internal/netwatch, weave-cni/internal/safefile, weave-cni/internal/usertext]
          deny:
            - {pkg: weave-cni/, desc: netutil imports only leaves}
            - {pkg: github.com/containernetworking/cni, desc: netutil knows no CNI}
        node:
          list-mode: lax
          files: ["**/internal/node/**"]
          allow: [weave-cni/internal/failpoint, weave-cni/internal/node, weave-cni/internal/safefile, weave-cni/internal/usertext,
            weave-cni/ipam, weave-cni/netutil]
          deny:
            - {pkg: weave-cni/, desc: the node imports only libraries and leaves}
            - {pkg: github.com/containernetworking/cni, desc: the node knows no CNI}
        plugin:
          list-mode: lax
          files: ["**/plugin/*.go", "!**/integration/**"]
          allow: [weave-cni/internal/failpoint, weave-cni/internal/node, weave-cni/internal/safefile, weave-cni/internal/usertext,
            weave-cni/internal/version, weave-cni/ipam, weave-cni/netutil]
          deny: *nothing-else-of-ours
        shared:
          files: ["**/internal/{api,cniconf,flannel,hostexec,hostport,weavenet,nftrace,ping}/**"]
          deny:
            - {pkg: weave-cni/internal/cli, desc: the tool is a layer above}
            - {pkg: weave-cni/internal/doctor, desc: the tool is a layer above}
            - {pkg: weave-cni/internal/install, desc: the tool is a layer above}
            - {pkg: weave-cni/internal/inventory, desc: the tool is a layer above}
        every-pod-pays:
          # All that cmd/weave may link.
          files: ["!$test", "!**/cmd/weave-kube/**", "!**/internal/agent/**", "!**/internal/api/crd/**", "!**/tools/**", "!**/integration/**",
            "!**/cmd/kubectl-weave/**", "!**/internal/kubectl/**"]
          deny:
            - {pkg: weave-cni/internal/kubectl, desc: the plugin links no Kubernetes}
            - {pkg: weave-cni/internal/agent, desc: what the agent shares belongs in internal/api}
            - {pkg: weave-cni/internal/api/crd, desc: the plugin links no Kubernetes}
            - {pkg: k8s.io, desc: the plugin links no Kubernetes}
            - {pkg: net/http, desc: it is slow to start}
            - {pkg: github.com/containernetworking/cni/pkg/invoke, desc: it links OpenTelemetry}
            - {pkg: github.com/containernetworking/cni/libcni, desc: it links OpenTelemetry}
            - {pkg: github.com/containernetworking/plugins/pkg/ipam, desc: it links OpenTelemetry}
        kubectl-weave:
          list-mode: lax
          files: ["**/cmd/kubectl-weave/**", "**/internal/kubectl/**"]
          allow: [weave-cni/deploy, weave-cni/internal/agent/cluster, weave-cni/internal/agent/reduce, weave-cni/internal/api,
            weave-cni/internal/kubectl, weave-cni/internal/usertext, weave-cni/internal/version]
          deny:
            - {pkg: weave-cni/, desc: kubectl weave builds for macOS and Windows too}
        kubectl-weave-decisions:
          files: ["**/internal/kubectl/{diagnose,manifest,redact}/*.go"]
          deny:
            - {pkg: weave-cni/internal/kubectl/client, desc: decisions are pure}
            - {pkg: k8s.io/client-go, desc: decisions are pure}
            - {pkg: os, desc: decisions are pure}
        agent:
          files: ["**/internal/agent/**", "**/cmd/weave-kube/**"]
          deny:
            - {pkg: weave-cni/internal/cli, desc: the agent runs no commands}
            - {pkg: weave-cni/internal/doctor, desc: the agent runs no commands}
        agent-only-kube-talks-to-the-api:
          files: ["**/internal/agent/*/**", "!**/internal/agent/{kube,reduce}/**"]
          deny:
            - {pkg: k8s.io, desc: read objects from package cluster}
            - {pkg: weave-cni/internal/agent/kube, desc: take what you need as an input; agent.go wires it}
        agent-inputs:
          list-mode: lax
          files: ["**/internal/agent/{config,kube,reduce,cluster}/*.go"]
          allow: [weave-cni/internal/agent/cluster, weave-cni/internal/agent/reduce]
          deny: &no-controller
            - {pkg: weave-cni/internal/agent, desc: this package is below the controllers}
        agent-decisions:
          list-mode: lax
          files: ["**/internal/agent/{blocks,move,multicast,paths,policy,keys}/*.go"]
          allow: [weave-cni/internal/agent/cluster, weave-cni/internal/agent/nft]
          deny:
            - {pkg: weave-cni/internal/agent, desc: decisions know no controller}
            - {pkg: weave-cni/netutil, desc: decisions are pure}
            - {pkg: weave-cni/internal/node$, desc: decisions are pure}
            - {pkg: github.com/vishvananda, desc: decisions are pure}
            - {pkg: os, desc: decisions are pure}
        agent-mechanisms:
          list-mode: lax
          files: ["**/internal/agent/{reconcile,nft}/*.go", "**/internal/agent/datapath/*/*.go"]
          allow: [weave-cni/internal/agent/cluster, weave-cni/internal/agent/multicast, weave-cni/internal/agent/nft,
            weave-cni/internal/agent/paths]
          deny: *no-controller
        agent-migrate:
          list-mode: lax
          files: ["**/internal/agent/migrate/*.go"]
          allow: [weave-cni/internal/agent/cluster, weave-cni/internal/agent/datapath/vxlan, weave-cni/internal/agent/move$,
            weave-cni/internal/agent/paths]
          deny: *no-controller
        agent-api-controllers:
          files: ["**/internal/agent/{claims,ranges,reports,status}/*.go"]
          deny:
            - {pkg: weave-cni/netutil, desc: these controllers never change the kernel}
            - {pkg: weave-cni/internal/node$, desc: these controllers never change the kernel}
            - {pkg: weave-cni/internal/agent/nft, desc: these controllers never change the kernel}
            - {pkg: github.com/vishvananda, desc: these controllers never change the kernel}
        harness:
          files: ["!**/integration/**"]
          deny:
            - {pkg: weave-cni/integration, desc: the harness is for the integration tests alone}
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
