package integration

import (
	"fmt"
	"strings"
	"testing"
)

func TestDELNeedsNoNamespace(t *testing.T) {
	n := newNode(t)
	bystander := n.attach(conf(dualStack))
	n.write("/run/stale", "")
	for _, netns := range []string{"", "/run/missing", "/run/stale", "/proc/self/ns/net", bystander.path()} {
		p := n.attach(conf(dualStack))
		for range 2 {
			equal(t, "DEL's output", n.call("DEL", conf(dualStack), p, "CNI_NETNS="+netns).ok().stdout.String(), "")
			omits(t, p.sh("ip link"), "eth0")
			n.wantAttached(1, 1)
		}
	}
	n.self().reachPod(bystander)
}

func TestDELSucceedsForWhatIsNotThere(t *testing.T) {
	n := newNode(t)
	for _, plugin := range []string{"weave-net", "weave-ipam"} {
		n.call("DEL", confOf(plugin), n.newPod()).ok()
	}
	n.sh("test ! -e %s", dataDir)
	p := n.attach(conf())
	p.destroy()
	n.call("DEL", conf(), p).ok()
	n.wantAttached(0, 0)
}

func TestDELIsNotBlockedByAMistakeInTheConfiguration(t *testing.T) {
	n := newNode(t)
	p := n.attach(conf())
	n.call("DEL", conf(`"mtu": "x", "bridge": 7, "ipam": {"subnet": "x"}, "prevResult": 5`), p, "IPALLOC_RANGE=x", "CNI_ARGS=x").ok()
	n.call("DEL", conf(), p, "CNI_IFNAME=netä", "CNI_CONTAINERID="+strings.Repeat("c", 300)).ok()
	n.wantAttached(0, 0)
}

func TestDELRemovesTheLinkBeforeItFreesTheAddress(t *testing.T) {
	n := newNode(t)
	p := n.attach(conf())
	n.call("DEL", conf(), p, "CNI_NETNS=", "WEAVE_FAILPOINT=kill:owner.swap").fails(0)
	n.wantAttached(0, 1)
}

func TestGCRemovesThisNetworksStaleAttachmentsAndNothingElse(t *testing.T) {
	n := newNode(t)
	valid, stale, gone := n.attach(conf()), n.attach(conf()), n.attach(conf())
	other := n.attach(conf(`"name": "other"`))
	n.call("ADD", confOf("weave-ipam", `"name": "lent"`), n.newPod()).ok()
	n.call("ADD", conf(), valid, "CNI_IFNAME=net1").ok()
	n.sh("ip link add vethweplforeign master weave type veth")
	gone.destroy()

	n.call("GC", conf(`"cni.dev/valid-attachments": [{"ifname": "eth0"}]`), nil).fails(7, "containerID")
	equal(t, "the addresses after a refused GC", len(stale.held()), 1)
	n.call("GC", conf(validOnly(valid)), nil).ok()
	equal(t, "the addresses left", fmt.Sprint(valid.held(), stale.held(), other.held()), "[10.32.0.2] [] [10.32.0.5]")
	n.wantAttached(3, 3)

	n.call("GC", conf(fmt.Sprintf(`"cni.dev/attachments": [{"containerID": %q, "ifname": "eth0"}]`, valid.id)), nil).ok()
	n.wantAttached(3, 3)
	n.call("GC", conf(`"cni.dev/valid-attachments": null`), nil).ok()
	n.wantAttached(2, 2)
	n.conflist("1.1.0", `{"type": "weave-net"}`)
	n.attach(conf())
	n.cnitool("gc", valid).ok()
	n.wantAttached(2, 2)
	n.self().reachPod(other)
}
