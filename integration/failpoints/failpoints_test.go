package failpoints

import (
	"fmt"
	"regexp"
	"strconv"
	"testing"

	"weave-cni/integration/harness"
)

var failpointNotice = regexp.MustCompile(`failpoint: \w+ at (\S+) after (.*)`)

// A trial is one call that is stopped half way, on a range of five addresses.
type trial struct {
	plugin, verb string
	// setUp returns the call's pod, and the pods that must live through it all.
	setUp func(n *harness.Node, c harness.Config) (victim *harness.Pod, live []*harness.Pod)
	steps []string // that it must have been stopped at, among others
}

func withOneOther(n *harness.Node, c harness.Config) (*harness.Pod, []*harness.Pod) {
	return n.NewPod(), n.AttachAll(c, 1)
}

func attached(n *harness.Node, c harness.Config) (*harness.Pod, []*harness.Pod) {
	return n.Attach(c), n.AttachAll(c, 1)
}

var trials = map[string]trial{
	"the first ADD": {
		"weave-net", "ADD", func(n *harness.Node, _ harness.Config) (*harness.Pod, []*harness.Pod) { return n.NewPod(), nil },
		[]string{"slot.publish", "firewall.edit", "bridge.mtu", "bridge.up", "result"},
	},
	"ADD": {
		"weave-net", "ADD", withOneOther, []string{"veth.create", "map.swap", "slot.publish", "owner.swap", "veth.guard", "veth.connect"},
	},
	"an ADD that reclaims": {"weave-net", "ADD", func(n *harness.Node, c harness.Config) (*harness.Pod, []*harness.Pod) {
		pods := n.AttachAll(c, 5)
		for _, p := range pods[3:] {
			p.Destroy()
		}
		return n.NewPod(), pods[:3]
	}, []string{"veth.state", "slot.evict"}},
	"an ADD that restores": {"weave-net", "ADD", func(n *harness.Node, c harness.Config) (*harness.Pod, []*harness.Pod) {
		live := n.AttachAll(c, 1)
		n.Sh("find %s -type f -exec truncate -s 9 {} +", harness.DataDir)
		return n.NewPod(), live
	}, []string{"slot.evict", "veth.list"}},
	"DEL": {"weave-net", "DEL", attached, []string{"veth.remove", "owner.swap", "map.swap", "slot.evict"}},
	"GC": {"weave-net", "GC", func(n *harness.Node, c harness.Config) (*harness.Pod, []*harness.Pod) {
		n.Attach(c.With(`"name": "stale"`)).Vanish() // a link that lingers would be one more step
		return n.Attach(c.With(`"name": "stale"`)), n.AttachAll(c, 1)
	}, []string{"veth.remove", "slot.evict"}},
	"weave-ipam's ADD": {"weave-ipam", "ADD", withOneOther, []string{"map.swap", "slot.publish", "owner.swap"}},
	"weave-ipam's DEL": {"weave-ipam", "DEL", attached, []string{"owner.swap", "slot.evict"}},
}

func TestACallerStoppedAtAnyStepHarmsNobody(t *testing.T) {
	for name, tr := range trials {
		for _, action := range []string{"kill", "freeze"} {
			t.Run(action+" "+name, func(t *testing.T) {
				t.Parallel()
				var stoppedAt []string
				for step, reached := 1, true; reached && !t.Failed(); step++ {
					t.Run(strconv.Itoa(step), func(t *testing.T) {
						notice := failpointNotice.FindStringSubmatch(tr.run(harness.NewNode(t), action, step).Stderr.String())
						reached = notice != nil
						if reached {
							// Each step has a run of its own. Were the runs to differ, some steps would be skipped.
							harness.Equal(t, "the steps before it", notice[2], fmt.Sprint(stoppedAt))
							stoppedAt = append(stoppedAt, notice[1])
						}
					})
				}
				harness.Mentions(t, fmt.Sprint(stoppedAt), tr.steps...)
			})
		}
	}
}

func (tr trial) run(n *harness.Node, action string, step int) *harness.Call {
	c := harness.ConfOf(tr.plugin, harness.TinyRange)
	victim, live := tr.setUp(n, c)
	victimConf := c
	if tr.verb == "GC" {
		victimConf = c.With(`"name": "stale"`)
	}
	o := n.FreezeAt(strconv.Itoa(step), tr.verb, victimConf, victim)
	if action == "kill" {
		n.Must(o.Cmd.Process.Kill())
		o.Wait()
	}

	// Others carry on.
	passing := n.Attach(c)
	live = append(live, passing)
	if tr.plugin == "weave-net" {
		n.Self().ReachPod(passing)
	}
	if action == "freeze" {
		o.Resume().OK()
		if tr.verb == "ADD" && tr.plugin == "weave-net" {
			victim.ReachPod(passing)
		}
	}
	n.WantDistinct(append(live, victim))

	// No DEL comes for a pod of weave-net. Its address returns all the same.
	victim.Destroy()
	if tr.plugin == "weave-ipam" {
		n.Call("DEL", c, victim).OK()
	}
	n.AttachAll(c, 5-len(live))
	n.Call("STATUS", c, nil).Fails(50, "5 of 5")
	for _, lease := range n.Leases() {
		if lease.ContainerID == victim.ID {
			n.T.Fatal("the victim still has", lease.Addrs)
		}
	}
	return o
}

// The runtime gives up on a frozen ADD, deletes the container and adds it again. Then the old call wakes.
func TestAFrozenCallCannotHarmItsContainersNextLife(t *testing.T) {
	for _, verb := range []string{"ADD", "DEL"} {
		n, c := harness.NewNode(t), harness.Conf(harness.TinyRange)
		n.Attach(c)
		for step, reached := 1, true; reached; step++ {
			p := n.NewPod()
			if verb == "DEL" {
				n.Call("ADD", c, p).OK()
			}
			frozen := n.FreezeAt(strconv.Itoa(step), verb, c, p)
			n.Call("DEL", c, p).OK()
			added := n.Call("ADD", c, p).OK()
			notice := failpointNotice.FindStringSubmatch(frozen.Resume().Stderr.String())
			// A DEL that had not yet looked for the link is simply a later DEL.
			reached = notice != nil
			if !reached || notice[1] != "veth.find" {
				n.VerifyStore(harness.DataDir)
				n.Call("CHECK", c.After(added), p).OK()
			}
			n.Call("DEL", c, p).OK()
			n.WantAttached(1, 1)
		}
	}
}

func TestAnADDInFlightKeepsItsAddressThroughAReclaim(t *testing.T) {
	n, c := harness.NewNode(t), harness.Conf(harness.TinyRange)
	live, p := n.AttachAll(c, 4), n.NewPod()
	frozen := n.FreezeAt("pod.configure", "ADD", c, p)
	n.Fill(c, 0, live...)
	frozen.Resume().OK()
	n.WantDistinct(append(live, p))
}

func TestTheShippedBinaryHasNoFailpoints(t *testing.T) {
	n := harness.NewNode(t)
	count := func(dir string) string { return n.Sh("grep -c WEAVE_FAILPOINT %s/weave || true", dir) }
	harness.Equal(t, "mentions in the two builds", count(harness.PluginDir())+" "+count(harness.FailpointDir()), "0 1")
}
