package plugin

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"weave-cni/integration/harness"
	"weave-cni/internal/node/calls"
	"weave-cni/ipam"
)

// Each benchmark times whole processes. Its contenders take turns, in rotating
// order, so that the ratios hold on a noisy machine.

const (
	rounds    = 300
	hostLocal = `"ipam": {"type": "host-local", "subnet": "10.32.0.0/12", "routes": [{"dst": "0.0.0.0/0"}]}`
)

func reference(ipMasq bool) harness.Config {
	return harness.ConfOf("bridge", `"isGateway": true, "hairpinMode": true`, fmt.Sprintf(`"ipMasq": %t`, ipMasq), hostLocal)
}

type contender struct {
	name     string
	n        *harness.Node
	conf     harness.Config
	add, del harness.Samples
}

// newInstalledNode runs the plugins that a build's weave install has copied, so each call reads node.json as on a real node.
// The copies are on disk, like the reference plugins.
func newInstalledNode(b *testing.B, build string) *harness.Node {
	n, binDir := harness.NewBlankNode(b), b.TempDir()
	n.Programs = build
	n.Weave("install", "--bin-dir", binDir, "--range", "10.32.0.0/12").Exits(0)
	n.Sh("test -s /var/lib/weave/node.json; ln -s %[1]s/bridge %[1]s/host-local %s", harness.PluginDir(), binDir)
	n.Programs, n.Env = binDir, append(n.Env, "CNI_PATH="+binDir)
	return n
}

// newContender has a node of its own, with residents pods or leases on it.
func newContender(b *testing.B, name string, c harness.Config, residents int) *contender {
	return newContenderOn(newInstalledNode(b, harness.PluginDir()), name, c, residents)
}

func newContenderOn(n *harness.Node, name string, c harness.Config, residents int) *contender {
	harness.Parallel(residents, 2, func(i int) {
		if c.Plugin == "weave-ipam" || c.Plugin == "host-local" {
			n.Call("ADD", c, &harness.Pod{Node: n, Name: "absent", ID: "resident" + strconv.Itoa(i)}).OK()
		} else {
			n.Attach(c)
		}
	})
	return &contender{name: name, n: n, conf: c}
}

func timeInTurns(contenders ...*contender) {
	pods := map[*contender][]*harness.Pod{}
	for _, c := range contenders {
		pods[c] = c.n.NewPods(rounds)
	}
	time.Sleep(2 * time.Second) // for the kernel to finish with the set-up
	for round := range rounds {
		first := round % len(contenders)
		order := slices.Concat(contenders[first:], contenders[:first])
		added := map[*contender]*harness.Call{}
		for _, c := range order {
			added[c] = c.n.Call("ADD", c.conf, pods[c][round]).OK()
			c.add = append(c.add, added[c].Took)
		}
		for _, c := range order {
			c.del = append(c.del, c.n.Call("DEL", c.conf.After(added[c]), pods[c][round]).OK().Took)
		}
	}
	fmt.Printf("\n%-42s %10s %8s %12s %8s\n", "milliseconds", "ADD median", "p99", "DEL median", "p99")
	for _, c := range contenders {
		fmt.Printf("%-42s %10.2f %8.2f %12.2f %8.2f\n", c.name, c.add.Quantile(.5), c.add.Quantile(.99),
			c.del.Quantile(.5), c.del.Quantile(.99))
	}
}

func faster(what string, ours, theirs harness.Samples, bar float64) {
	ratio := theirs.Quantile(.5) / ours.Quantile(.5)
	fmt.Printf("=> %s: %.2fx faster (bar %gx: %s)\n", what, ratio, bar, harness.Verdict(ratio >= bar))
}

func slower(what string, loaded, idle harness.Samples, bar float64) {
	ratio := loaded.Quantile(.5) / idle.Quantile(.5)
	fmt.Printf("=> %s: %.2fx the time (bar %gx: %s)\n", what, ratio, bar, harness.Verdict(ratio <= bar))
}

func BenchmarkOnePod(b *testing.B) {
	ours := newContender(b, "weave-net", harness.Conf(), 1)
	dual := newContender(b, "weave-net, dual-stack", harness.Conf(harness.DualStack), 1)
	masq := newContender(b, "bridge + host-local, ipMasq", reference(true), 1)
	plain := newContender(b, "bridge + host-local, no ipMasq", reference(false), 1)
	timeInTurns(ours, dual, masq, plain)
	faster("ADD, against the reference with ipMasq", ours.add, masq.add, 6)
	faster("ADD, against the reference without it", ours.add, plain.add, 2.3)
	faster("DEL, against the reference with ipMasq", ours.del, masq.del, 3)
}

func BenchmarkAgainstTheRelease(b *testing.B) {
	for _, plugin := range []string{"weave-net", "weave-ipam"} {
		current := newContender(b, plugin, harness.ConfOf(plugin), 1)
		released := newContenderOn(newInstalledNode(b, harness.ReleasedDir()), plugin+", released", harness.ConfOf(plugin), 1)
		timeInTurns(current, released)
		slower(plugin+" ADD, against the release", current.add, released.add, 1.08)
	}
}

func BenchmarkCounting(b *testing.B) {
	plain, counted := newContender(b, "weave-net", harness.Conf(), 1), newContender(b, "weave-net, counted", harness.Conf(), 1)
	counted.n.Enter()
	counted.n.Must(calls.Create(calls.Path))
	timeInTurns(plain, counted)
	counted.n.Enter()
	harness.Equal(b, "the ADDs that were counted", calls.Read(calls.Path)[0][calls.OK].Count(), rounds)
	slower("an ADD that is counted", counted.add, plain.add, 1.02)
}

// BenchmarkBurst starts from a node with no pod each time, so it includes making the bridge and the rules.
func BenchmarkBurst(b *testing.B) {
	const pods, width, bursts = 110, 16, 7
	configs := []harness.Config{harness.Conf(), reference(true)}
	var took [2]harness.Samples
	for round := range 2 * bursts {
		which := (round + round/2) % 2
		n := newInstalledNode(b, harness.PluginDir())
		all := n.NewPods(pods)
		time.Sleep(time.Second)
		start := time.Now()
		harness.Parallel(pods, width, func(i int) { n.Call("ADD", configs[which], all[i]).OK() })
		took[which] = append(took[which], time.Since(start))
	}
	fmt.Printf("\n%d pods, %d at a time: weave-net median %.0f ms, worst %.0f; reference with ipMasq median %.0f ms, worst %.0f\n",
		pods, width, took[0].Quantile(.5), took[0].Quantile(1), took[1].Quantile(.5), took[1].Quantile(1))
	faster("a burst, against the reference with ipMasq", took[0], took[1], 6)
}

func BenchmarkIPAM(b *testing.B) {
	ours := newContender(b, "weave-ipam, 1,000 leases", harness.ConfOf("weave-ipam"), 1000)
	theirs := newContender(b, "host-local, 1,000 leases", harness.ConfOf("host-local", hostLocal), 1000)
	timeInTurns(ours, theirs)
	faster("weave-ipam ADD, against host-local", ours.add, theirs.add, 5)
}

func BenchmarkManyLeases(b *testing.B) {
	few := newContender(b, "weave-ipam, 10 leases", harness.ConfOf("weave-ipam"), 10)
	many := newContender(b, "weave-ipam, 10,000 leases", harness.ConfOf("weave-ipam"), 0)
	lend(many.n, 10_000)
	timeInTurns(few, many)
	slower("weave-ipam ADD with 10,000 leases", many.add, few.add, 1.3)
	slower("weave-ipam DEL with 10,000 leases", many.del, few.del, 1.3)
}

// lend fills the store quickly, with leases like weave-ipam's.
func lend(n *harness.Node, count int) {
	pools, err := ipam.ParsePools("10.32.0.0/12")
	n.Must(err)
	n.WithStore(harness.DataDir, func(store *ipam.Store) {
		for i := range count {
			holder := ipam.Holder{Attachment: ipam.Attachment{Network: "weave", ContainerID: strconv.Itoa(i), IfName: "eth0"}}
			_, err := store.Acquire(ipam.Request{Holder: holder, Pools: pools})
			n.Must(err)
		}
	})
}

func BenchmarkBusyFirewall(b *testing.B) {
	quiet := newContender(b, "weave-net", harness.Conf(), 1)
	busy := newContender(b, "weave-net, 10,000 foreign rules, lock held", harness.Conf(), 1)
	busy.n.AddForeignRules(10_000)
	busy.n.HoldXtablesLock()
	timeInTurns(quiet, busy)
	slower("ADD beside a busy firewall", busy.add, quiet.add, 1.1)
	slower("DEL beside a busy firewall", busy.del, quiet.del, 1.1)
}

func BenchmarkCrowdedBridge(b *testing.B) {
	first := newContender(b, "weave-net, 1 pod", harness.Conf(), 1)
	crowded := newContender(b, "weave-net, 1,000 pods", harness.Conf(), 1000)
	timeInTurns(first, crowded)
	slower("ADD with 1,000 pods on the bridge", crowded.add, first.add, 1.5)
	timeWith := func(what string, c harness.Config) (among, alone harness.Samples) {
		one := &contender{name: "1 pod, " + what, n: first.n, conf: c}
		many := &contender{name: "1,000 pods, " + what, n: crowded.n, conf: c}
		timeInTurns(one, many)
		return many.add, one.add
	}
	among, alone := timeWith("a reused address", harness.Conf(`"args": {"cni": {"ips": ["10.32.100.1"]}}`))
	slower("ADD of a reused address, with 1,000 pods on the bridge", among, alone, 1.5)
	// A pod that asks for a MAC does not take over the last holder's, so it is announced to every bridge port.
	among, alone = timeWith("an announced address", harness.Conf(`"args": {"cni": {"ips": ["10.32.100.2"], "mac": "02:00:00:00:00:02"}}`))
	fmt.Printf("=> the same where it must be announced: %.2fx the time\n", among.Quantile(.5)/alone.Quantile(.5))

	// Here too, since the calls that need most memory are those that visit every pod.
	n, p := crowded.n, crowded.n.NewPod()
	peak := map[string]float64{
		"first ADD": peakMiB(newInstalledNode(b, harness.PluginDir()), "ADD", harness.Conf(harness.DualStack), nil),
		"ADD":       peakMiB(n, "ADD", harness.Conf(), p),
	}
	peak["DEL"], peak["STATUS"] = peakMiB(n, "DEL", harness.Conf(), p), peakMiB(n, "STATUS", harness.Conf(), p)
	n.Sh("rm -r %s", harness.DataDir)
	peak["ADD that restores 1,000 leases"] = peakMiB(n, "ADD", harness.Conf(), p)
	for _, call := range []string{"first ADD", "ADD", "DEL", "STATUS", "ADD that restores 1,000 leases"} {
		fmt.Printf("=> peak memory of %s: %.1f MiB (bar 16: %s)\n", call, peak[call], harness.Verdict(peak[call] < 16))
	}
}

// peakMiB asks time(1): a child of this process would inherit our own peak.
func peakMiB(n *harness.Node, verb string, c harness.Config, p *harness.Pod) float64 {
	if p == nil {
		p = n.NewPod()
	}
	timer, err := exec.LookPath("time")
	if err != nil {
		harness.Lacks(n.T, "GNU time")
	}
	o := n.Prepare(verb, c, p)
	o.Cmd.Path, o.Cmd.Args = timer, []string{"time", "-f", "%M", "-o", "/run/peak", o.Cmd.Path}
	o.Start().Wait().OK()
	text, err := os.ReadFile("/run/peak")
	n.Must(err)
	words := strings.Fields(string(text))
	kib, err := strconv.ParseFloat(words[len(words)-1], 64)
	n.Must(err)
	return kib / 1024
}
