package plugin

import (
	"fmt"
	"testing"

	"weave-cni/integration/harness"
)

const otherMAC = "02:00:00:00:00:99"

func macOf(p *harness.Pod) string { return p.Sh("cat /sys/class/net/eth0/address") }

// A reuse is a node with a neighbour, and room for one more pod in each family.
type reuse struct {
	*harness.Node
	conf      harness.Config
	neighbour *harness.Pod
}

func newReuse(t *testing.T) reuse {
	r := reuse{Node: harness.NewNode(t)}
	r.conf = harness.Conf(`"ipam": {"ranges": [[{"subnet": "10.1.0.0/24", "rangeEnd": "10.1.0.3"}], [{"subnet": "fd00::/126"}]]}`)
	r.neighbour = r.Attach(r.conf)
	return r
}

// add returns a pod, and the configuration that a runtime would delete it with.
func (r reuse) add(env ...string) (*harness.Pod, harness.Config) {
	p := r.NewPod()
	return p, r.conf.After(r.Call("ADD", r.conf, p, env...).OK())
}

// wantReached also fills the caches.
func (r reuse) wantReached(p *harness.Pod) {
	r.T.Helper()
	r.neighbour.ReachPod(p)
	r.Self().ReachPod(p)
}

// visit has a pod come, be reached and go, and returns its MAC.
func (r reuse) visit(env ...string) string {
	p, added := r.add(env...)
	r.wantReached(p)
	defer func() { r.Call("DEL", added, p).OK() }()
	return macOf(p)
}

func TestAReusedAddressKeepsItsMACAndIsNotAnnounced(t *testing.T) {
	r := newReuse(t)
	mac := r.visit()
	harness.Equal(t, "the second holder's MAC", r.visit(), mac)
	r.neighbour.Sh("ip neighbour replace 10.1.0.3 lladdr %s dev eth0 nud stale", otherMAC) // which an announcement would correct
	p, added := r.add()
	harness.Equal(t, "the third holder's MAC", macOf(p), mac)
	harness.Mentions(t, r.neighbour.Sh("ip neighbour show 10.1.0.3"), otherMAC)
	harness.Mentions(t, added.JSON, mac)
	r.Call("CHECK", added, p).OK()
}

func TestFramesForATakenOverMACAreNotFlooded(t *testing.T) {
	r := newReuse(t)
	r.conf = harness.Conf(`"ipam": {"subnet": "10.2.0.0/30"}`) // without IPv6, a pod sends nothing unasked
	r.Call("DEL", harness.Conf(), r.neighbour).OK()
	first, added := r.add()
	mac := macOf(first)
	r.Call("DEL", added, first).OK()
	r.add()
	harness.Mentions(t, r.Sh("bridge fdb show br weave dynamic"), fmt.Sprint(mac, " dev ", r.HostVeths()[0]))
}

func TestAReusedAddressIsAnnouncedIfCachesMayHaveAnotherMAC(t *testing.T) {
	for name, lastHolder := range map[string]func(reuse){
		"it requested its MAC": func(r reuse) { r.visit("CNI_ARGS=MAC=" + otherMAC) },
		"it changed its MAC": func(r reuse) {
			p, added := r.add()
			p.Sh("ip link set eth0 address %s", otherMAC)
			r.wantReached(p)
			r.Call("DEL", added, p).OK()
		},
		"it had no DEL": func(r reuse) {
			p, _ := r.add("CNI_ARGS=MAC=" + otherMAC)
			r.wantReached(p)
			p.Vanish()
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newReuse(t)
			earlier := r.visit()
			lastHolder(r)
			if mac := r.visit(); mac == earlier || mac == otherMAC {
				t.Errorf("the new holder took over %s", mac)
			}
		})
	}
}

func TestAMACThatIsInUseIsNotTakenOver(t *testing.T) {
	r := newReuse(t)
	mac := r.visit()
	r.Attach(harness.Conf(`"name": "other"`, `"ipam": {"subnet": "10.2.0.0/24"}`), "CNI_ARGS=MAC="+mac)
	if r.visit() == mac {
		t.Errorf("two pods have %s", mac)
	}
}

func TestALaterPluginsChangeOfATakenOverMACIsAnnounced(t *testing.T) {
	r := newReuse(t)
	r.visit()
	p, _ := r.add()
	p.Sh("ip link set eth0 address %s", otherMAC)
	r.wantReached(p)
}
