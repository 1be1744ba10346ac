package integration

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"
)

// freezeAt starts a call, and returns once it has stopped at the step, or ended without reaching it.
func (n *node) freezeAt(step, verb string, c config, p *pod) *outcome {
	o := n.prepare(verb, c, p, "WEAVE_FAILPOINT=freeze:"+step).start()
	n.awaitStop(o.cmd.Process)
	return o
}

func (n *node) awaitStop(process *os.Process) {
	var info unix.Siginfo
	n.must(unix.Waitid(unix.P_PID, process.Pid, &info, unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil))
}

func (o *outcome) resume() *outcome {
	o.n.must(o.cmd.Process.Signal(unix.SIGCONT))
	return o.wait()
}

var failpointNotice = regexp.MustCompile(`failpoint: \w+ at (\S+)`)

// A trial is one call that is stopped half way, on a range of five addresses.
type trial struct {
	plugin, verb string
	// setUp returns the call's pod, and the pods that must live through it all.
	setUp func(n *node, c config) (victim *pod, live []*pod)
	steps []string // that it must have been stopped at, among others
}

func withOneOther(n *node, c config) (*pod, []*pod) { return n.newPod(), n.attachAll(c, 1) }

func attached(n *node, c config) (*pod, []*pod) { return n.attach(c), n.attachAll(c, 1) }

var trials = map[string]trial{
	"the first ADD": {
		"weave-net", "ADD", func(n *node, _ config) (*pod, []*pod) { return n.newPod(), nil },
		[]string{"slot.publish", "firewall.edit", "bridge.mtu", "bridge.up", "result"},
	},
	"ADD": {"weave-net", "ADD", withOneOther, []string{"port.create", "map.swap", "slot.publish", "owner.swap", "port.guard", "port.connect"}},
	"an ADD that reclaims": {"weave-net", "ADD", func(n *node, c config) (*pod, []*pod) {
		pods := n.attachAll(c, 5)
		for _, p := range pods[3:] {
			p.destroy()
		}
		return n.newPod(), pods[:3]
	}, []string{"port.state", "slot.evict"}},
	"an ADD that restores": {"weave-net", "ADD", func(n *node, c config) (*pod, []*pod) {
		live := n.attachAll(c, 1)
		n.sh("find %s -type f -exec truncate -s 9 {} +", dataDir)
		return n.newPod(), live
	}, []string{"slot.evict", "port.list"}},
	"DEL": {"weave-net", "DEL", attached, []string{"port.remove", "owner.swap", "map.swap", "slot.evict"}},
	"GC": {"weave-net", "GC", func(n *node, c config) (*pod, []*pod) {
		n.attachAll(c.with(`"name": "stale"`), 1)[0].destroy()
		return n.attach(c.with(`"name": "stale"`)), n.attachAll(c, 1)
	}, []string{"port.remove", "slot.evict"}},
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
						notice := failpointNotice.FindStringSubmatch(tr.run(newNode(t), action, step).stderr.String())
						if reached = notice != nil; reached {
							stoppedAt = append(stoppedAt, notice[1])
						}
					})
				}
				mentions(t, fmt.Sprint(stoppedAt), tr.steps...)
			})
		}
	}
}

func (tr trial) run(n *node, action string, step int) *outcome {
	c := confOf(tr.plugin, tinyRange)
	victim, live := tr.setUp(n, c)
	victimConf := c
	if tr.verb == "GC" {
		victimConf = c.with(`"name": "stale"`)
	}
	o := n.freezeAt(strconv.Itoa(step), tr.verb, victimConf, victim)
	if action == "kill" {
		n.must(o.cmd.Process.Kill())
		o.wait()
	}

	// Others carry on.
	passing := n.attach(c)
	live = append(live, passing)
	if tr.plugin == "weave-net" {
		n.self().reachPod(passing)
	}
	if action == "freeze" {
		o.resume().ok()
		if tr.verb == "ADD" && tr.plugin == "weave-net" {
			victim.reachPod(passing)
		}
	}
	n.wantDistinct(append(live, victim))

	// No DEL comes for a pod of weave-net. Its address returns all the same.
	if victim.destroy(); tr.plugin == "weave-ipam" {
		n.call("DEL", c, victim).ok()
	}
	n.attachAll(c, 5-len(live))
	n.call("STATUS", c, nil).fails(50, "5 of 5")
	for _, lease := range n.leases() {
		if lease.ContainerID == victim.id {
			n.t.Fatal("the victim still has", lease.Addrs)
		}
	}
	return o
}

// The runtime gives up on a frozen ADD, deletes the container and adds it again. Then the old call wakes.
func TestAFrozenCallCannotHarmItsContainersNextLife(t *testing.T) {
	for _, verb := range []string{"ADD", "DEL"} {
		n, c := newNode(t), conf(tinyRange)
		n.attach(c)
		for step, reached := 1, true; reached; step++ {
			p := n.newPod()
			if verb == "DEL" {
				n.call("ADD", c, p).ok()
			}
			frozen := n.freezeAt(strconv.Itoa(step), verb, c, p)
			n.call("DEL", c, p).ok()
			added := n.call("ADD", c, p).ok()
			notice := failpointNotice.FindStringSubmatch(frozen.resume().stderr.String())
			// A DEL that had not yet looked for the link is simply a later DEL.
			if reached = notice != nil; !reached || notice[1] != "port.find" {
				n.verifyStore(dataDir)
				n.call("CHECK", c.after(added), p).ok()
			}
			n.call("DEL", c, p).ok()
			n.wantAttached(1, 1)
		}
	}
}

func TestAnADDInFlightKeepsItsAddressThroughAReclaim(t *testing.T) {
	n, c := newNode(t), conf(tinyRange)
	live, p := n.attachAll(c, 4), n.newPod()
	frozen := n.freezeAt("pod.configure", "ADD", c, p)
	n.fill(c, 0, live...)
	frozen.resume().ok()
	n.wantDistinct(append(live, p))
}

func TestTheShippedBinaryHasNoFailpoints(t *testing.T) {
	n := newNode(t)
	count := func(dir string) string { return n.sh("grep -c WEAVE_FAILPOINT %s/weave || true", dir) }
	equal(t, "mentions in the two builds", count(pluginDir())+" "+count(failpointDir()), "0 1")
}
