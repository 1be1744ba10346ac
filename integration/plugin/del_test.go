package plugin

import (
	"fmt"
	"strings"
	"testing"

	"weave-cni/integration/harness"
)

func TestDELNeedsNoNamespace(t *testing.T) {
	n := harness.NewNode(t)
	bystander := n.Attach(harness.Conf(harness.DualStack))
	n.Write("/run/stale", "")
	for _, netns := range []string{"", "/run/missing", "/run/stale", "/proc/self/ns/net", bystander.Path()} {
		p := n.Attach(harness.Conf(harness.DualStack))
		for range 2 {
			harness.Equal(t, "DEL's output", n.Call("DEL", harness.Conf(harness.DualStack), p, "CNI_NETNS="+netns).OK().Stdout.String(), "")
			harness.Omits(t, p.Sh("ip link"), "eth0")
			n.WantAttached(1, 1)
		}
	}
	n.Self().ReachPod(bystander)
}

func TestDELSucceedsForWhatIsNotThere(t *testing.T) {
	n := harness.NewNode(t)
	for _, plugin := range []string{"weave-net", "weave-ipam"} {
		n.Call("DEL", harness.ConfOf(plugin), n.NewPod()).OK()
	}
	n.Sh("test ! -e %s", harness.DataDir)
	p := n.Attach(harness.Conf())
	p.Destroy()
	n.Call("DEL", harness.Conf(), p).OK()
	n.WantAttached(0, 0)
}

func TestDELIsNotBlockedByAMistakeInTheConfiguration(t *testing.T) {
	n := harness.NewNode(t)
	p := n.Attach(harness.Conf())
	n.Call("DEL", harness.Conf(`"mtu": "x", "bridge": 7, "ipam": {"subnet": "x"}, "prevResult": 5`), p, "IPALLOC_RANGE=x", "CNI_ARGS=x").
		OK()
	n.Call("DEL", harness.Conf(), p, "CNI_IFNAME=netä", "CNI_CONTAINERID="+strings.Repeat("c", 300)).OK()
	n.WantAttached(0, 0)
}

func TestDELRemovesTheLinkBeforeItFreesTheAddress(t *testing.T) {
	n := harness.NewNode(t)
	p := n.Attach(harness.Conf())
	n.Call("DEL", harness.Conf(), p, "CNI_NETNS=", "WEAVE_FAILPOINT=kill:owner.swap").Fails(0)
	n.WantAttached(0, 1)
}

func TestGCRemovesThisNetworksStaleAttachmentsAndNothingElse(t *testing.T) {
	n := harness.NewNode(t)
	valid, stale, gone := n.Attach(harness.Conf()), n.Attach(harness.Conf()), n.Attach(harness.Conf())
	other := n.Attach(harness.Conf(`"name": "other"`))
	n.Call("ADD", harness.ConfOf("weave-ipam", `"name": "lent"`), n.NewPod()).OK()
	n.Call("ADD", harness.Conf(), valid, "CNI_IFNAME=net1").OK()
	n.Sh("ip link add vethweplforeign master weave type veth")
	gone.Destroy()

	n.Call("GC", harness.Conf(`"cni.dev/valid-attachments": [{"ifname": "eth0"}]`), nil).Fails(7, "containerID")
	harness.Equal(t, "the addresses after a refused GC", len(stale.HeldAddrs()), 1)
	n.Call("GC", harness.Conf(harness.ValidOnly(valid)), nil).OK()
	harness.Equal(t, "the addresses left", fmt.Sprint(valid.HeldAddrs(), stale.HeldAddrs(), other.HeldAddrs()),
		"[10.32.0.2] [] [10.32.0.5]")
	n.WantAttached(3, 3)

	n.Call("GC", harness.Conf(fmt.Sprintf(`"cni.dev/attachments": [{"containerID": %q, "ifname": "eth0"}]`, valid.ID)), nil).OK()
	n.WantAttached(3, 3)
	n.Call("GC", harness.Conf(`"cni.dev/valid-attachments": null`), nil).OK()
	n.WantAttached(2, 2)
	n.WriteConflist("1.1.0", `{"type": "weave-net"}`)
	n.Attach(harness.Conf())
	n.CNITool("gc", valid).OK()
	n.WantAttached(2, 2)
	n.Self().ReachPod(other)
}
