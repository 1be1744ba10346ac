package integration

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"weave-cni/ipam"
)

// Each benchmark times whole processes. Its contenders take turns, in rotating
// order, so that the ratios hold on a noisy machine.

const (
	rounds    = 300
	hostLocal = `"ipam": {"type": "host-local", "subnet": "10.32.0.0/12", "routes": [{"dst": "0.0.0.0/0"}]}`
)

func reference(ipMasq bool) config {
	return confOf("bridge", `"isGateway": true, "hairpinMode": true`, fmt.Sprintf(`"ipMasq": %t`, ipMasq), hostLocal)
}

type samples []time.Duration

func (s samples) quantile(q float64) float64 {
	return slices.Sorted(slices.Values(s))[int(q*float64(len(s)-1)+0.5)].Seconds() * 1000
}

type contender struct {
	name     string
	n        *node
	conf     config
	add, del samples
}

// newContender has a node of its own, with residents pods or leases on it.
func newContender(b *testing.B, name string, c config, residents int) *contender {
	n := newNode(b)
	parallel(residents, 2, func(i int) {
		if c.plugin == "weave-ipam" || c.plugin == "host-local" {
			n.call("ADD", c, &pod{n: n, name: "absent", id: "resident" + strconv.Itoa(i)}).ok()
		} else {
			n.attach(c)
		}
	})
	return &contender{name: name, n: n, conf: c}
}

func race(contenders ...*contender) {
	pods := map[*contender][]*pod{}
	for _, c := range contenders {
		pods[c] = c.n.newPods(rounds)
	}
	time.Sleep(2 * time.Second) // for the kernel to finish with the set-up
	for round := range rounds {
		first := round % len(contenders)
		order := slices.Concat(contenders[first:], contenders[:first])
		added := map[*contender]*outcome{}
		for _, c := range order {
			added[c] = c.n.call("ADD", c.conf, pods[c][round]).ok()
			c.add = append(c.add, added[c].took)
		}
		for _, c := range order {
			c.del = append(c.del, c.n.call("DEL", c.conf.after(added[c]), pods[c][round]).ok().took)
		}
	}
	fmt.Printf("\n%-42s %10s %8s %12s %8s\n", "milliseconds", "ADD median", "p99", "DEL median", "p99")
	for _, c := range contenders {
		fmt.Printf("%-42s %10.2f %8.2f %12.2f %8.2f\n", c.name, c.add.quantile(.5), c.add.quantile(.99), c.del.quantile(.5), c.del.quantile(.99))
	}
}

func faster(what string, ours, theirs samples, bar float64) {
	ratio := theirs.quantile(.5) / ours.quantile(.5)
	fmt.Printf("=> %s: %.2fx faster (bar %gx: %s)\n", what, ratio, bar, verdict(ratio >= bar))
}

func slower(what string, loaded, idle samples, bar float64) {
	ratio := loaded.quantile(.5) / idle.quantile(.5)
	fmt.Printf("=> %s: %.2fx the time (bar %gx: %s)\n", what, ratio, bar, verdict(ratio <= bar))
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "MISSED"
}

func BenchmarkOnePod(b *testing.B) {
	ours := newContender(b, "weave-net", conf(), 1)
	dual := newContender(b, "weave-net, dual-stack", conf(dualStack), 1)
	masq := newContender(b, "bridge + host-local, ipMasq", reference(true), 1)
	plain := newContender(b, "bridge + host-local, no ipMasq", reference(false), 1)
	race(ours, dual, masq, plain)
	faster("ADD, against the reference with ipMasq", ours.add, masq.add, 5)
	faster("ADD, against the reference without it", ours.add, plain.add, 2)
	faster("DEL, against the reference with ipMasq", ours.del, masq.del, 3)
}

// BenchmarkBurst starts from a bare node each time, so it includes making the bridge and the rules.
func BenchmarkBurst(b *testing.B) {
	const pods, width, bursts = 110, 16, 7
	configs := []config{conf(), reference(true)}
	var took [2]samples
	for round := range 2 * bursts {
		which := (round + round/2) % 2
		n := newNode(b)
		all := n.newPods(pods)
		time.Sleep(time.Second)
		start := time.Now()
		parallel(pods, width, func(i int) { n.call("ADD", configs[which], all[i]).ok() })
		took[which] = append(took[which], time.Since(start))
	}
	fmt.Printf("\n%d pods, %d at a time: weave-net median %.0f ms, worst %.0f; reference with ipMasq median %.0f ms, worst %.0f\n",
		pods, width, took[0].quantile(.5), took[0].quantile(1), took[1].quantile(.5), took[1].quantile(1))
	faster("a burst, against the reference with ipMasq", took[0], took[1], 6)
}

func BenchmarkIPAM(b *testing.B) {
	ours := newContender(b, "weave-ipam, 1,000 leases", confOf("weave-ipam"), 1000)
	theirs := newContender(b, "host-local, 1,000 leases", confOf("host-local", hostLocal), 1000)
	race(ours, theirs)
	faster("weave-ipam ADD, against host-local", ours.add, theirs.add, 5)
}

func BenchmarkManyLeases(b *testing.B) {
	few := newContender(b, "weave-ipam, 10 leases", confOf("weave-ipam"), 10)
	many := newContender(b, "weave-ipam, 10,000 leases", confOf("weave-ipam"), 0)
	many.n.lend(10_000)
	race(few, many)
	slower("weave-ipam ADD with 10,000 leases", many.add, few.add, 1.3)
	slower("weave-ipam DEL with 10,000 leases", many.del, few.del, 1.3)
}

// lend fills the store quickly, with leases like weave-ipam's.
func (n *node) lend(count int) {
	pools, err := ipam.ParsePools("10.32.0.0/12")
	n.must(err)
	n.store(dataDir, func(store *ipam.Store) {
		for i := range count {
			holder := ipam.Holder{Attachment: ipam.Attachment{Network: "weave", ContainerID: strconv.Itoa(i), IfName: "eth0"}}
			_, err := store.Acquire(ipam.Request{Holder: holder, Pools: pools})
			n.must(err)
		}
	})
}

func BenchmarkBusyFirewall(b *testing.B) {
	quiet := newContender(b, "weave-net", conf(), 1)
	busy := newContender(b, "weave-net, 10,000 foreign rules, lock held", conf(), 1)
	busy.n.addForeignRules(10_000)
	busy.n.holdXtablesLock()
	race(quiet, busy)
	slower("ADD beside a busy firewall", busy.add, quiet.add, 1.1)
	slower("DEL beside a busy firewall", busy.del, quiet.del, 1.1)
}

func (n *node) addForeignRules(count int) {
	var rules strings.Builder
	for i := range count {
		// In pieces: in a user namespace the kernel takes only small batches.
		if i%200 == 0 {
			rules.WriteString("COMMIT\n*filter\n")
		}
		fmt.Fprintf(&rules, "-A FORWARD -s 198.18.%d.%d -j DROP\n", i/256, i%256)
	}
	n.write("/run/rules", "*filter\n"+rules.String()+"COMMIT\n")
	n.sh("iptables-restore --noflush </run/rules")
}

func (n *node) holdXtablesLock() {
	n.write("/run/xtables.lock", "")
	lock := n.open("/run/xtables.lock")
	n.t.Cleanup(func() { n.must(unix.Close(lock)) })
	n.must(unix.Flock(lock, unix.LOCK_EX))
}

func BenchmarkCrowdedBridge(b *testing.B) {
	first := newContender(b, "weave-net, 1 pod", conf(), 1)
	crowded := newContender(b, "weave-net, 1,000 pods", conf(), 1000)
	race(first, crowded)
	slower("ADD with 1,000 pods on the bridge", crowded.add, first.add, 1.5)
	reuse := conf(`"args": {"cni": {"ips": ["10.32.100.1"]}}`) // and so announce it to every port
	race(&contender{name: "weave-net, 1 pod, a reused address", n: first.n, conf: reuse},
		&contender{name: "weave-net, 1,000 pods, a reused address", n: crowded.n, conf: reuse})

	// Here too, since the calls that need most memory are those that visit every pod.
	n, p := crowded.n, crowded.n.newPod()
	peak := map[string]float64{"first ADD": peakMiB(newNode(b), "ADD", conf(dualStack), nil), "ADD": peakMiB(n, "ADD", conf(), p)}
	peak["DEL"], peak["STATUS"] = peakMiB(n, "DEL", conf(), p), peakMiB(n, "STATUS", conf(), p)
	n.sh("rm -r %s", dataDir)
	peak["ADD that restores 1,000 leases"] = peakMiB(n, "ADD", conf(), p)
	for _, call := range []string{"first ADD", "ADD", "DEL", "STATUS", "ADD that restores 1,000 leases"} {
		fmt.Printf("=> peak memory of %s: %.1f MiB (bar 16: %s)\n", call, peak[call], verdict(peak[call] < 16))
	}
}

// peakMiB asks time(1): a child of this process would inherit our own peak.
func peakMiB(n *node, verb string, c config, p *pod) float64 {
	if p == nil {
		p = n.newPod()
	}
	timer, err := exec.LookPath("time")
	if err != nil {
		lacks(n.t, "GNU time")
	}
	o := n.prepare(verb, c, p)
	o.cmd.Path, o.cmd.Args = timer, []string{"time", "-f", "%M", "-o", "/run/peak", o.cmd.Path}
	o.start().wait().ok()
	text, err := os.ReadFile("/run/peak")
	n.must(err)
	words := strings.Fields(string(text))
	kib, err := strconv.ParseFloat(words[len(words)-1], 64)
	n.must(err)
	return kib / 1024
}
