package compat

import (
	"testing"

	"weave-cni/integration/harness"
)

func TestHostPortsOutliveAnUpgradeAndADowngrade(t *testing.T) {
	const ports = `CAP_ARGS={"portMappings": [{"hostPort": 8053, "containerPort": 53, "protocol": "udp"}]}`
	n := harness.NewBlankNode(t)
	outside, released := n.Outside(), harness.ReleasedDir()+"/weave"
	n.RunTool(released, nil, "install").Exits(0)
	p := n.StartPod(ports)

	n.Weave("install").Exits(0)
	harness.Mentions(t, n.Sh("cat %s", harness.ConflistPath), "weave-portmap")
	n.CNITool("check", p, ports).OK()
	n.WantHealthy()
	n.CNITool("del", p, ports).OK()
	harness.Omits(t, n.Rules(), "8053")

	n.RunTool(released, nil, "install").Exits(0)
	outside.ReachPort(n.StartPod(ports), 53, harness.Node4+"#8053")
}
