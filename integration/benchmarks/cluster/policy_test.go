//go:build e2e

package cluster

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	"weave-cni/integration/harness"
)

// The cluster has 100 namespaces in 10 teams. Each has 100 pods of 10 apps, one of them on the
// node, and 10 policies, all of which select that pod: every policy costs the node its rules.
const spaces, podsPerSpace, policiesPerSpace = 100, 100, 10

func space(i int) string { return fmt.Sprint("space", i) }

func benchPolicy(i, j int) string {
	pods := func(app int) *harness.LabelSelector {
		return &harness.LabelSelector{MatchLabels: harness.Labels{"app": fmt.Sprint("app", app%10)}}
	}
	team := &harness.LabelSelector{MatchLabels: harness.Labels{"team": fmt.Sprint("team", (i+j)%10)}}
	peer := []harness.PolicyPeer{
		{PodSelector: pods(j)},                                              // 10 pods
		{PodSelector: pods(i / 10), NamespaceSelector: team},                // 100
		{NamespaceSelector: team},                                           // 1,000
		{PodSelector: pods(j), NamespaceSelector: &harness.LabelSelector{}}, // 1,000
		{IPBlock: &harness.IPBlock{CIDR: netip.MustParsePrefix("192.168.0.0/16"),
			Except: []netip.Prefix{netip.PrefixFrom(netip.AddrFrom4([4]byte{192, 168, byte(i)}), 24)}}},
	}[j%5]
	ports := []harness.PolicyPort{{Port: 7000 + j}, {Port: "web"}}
	spec := harness.PolicySpec{
		PodSelector: *pods(0), Ingress: []harness.PolicyRule{{From: []harness.PolicyPeer{peer}, Ports: ports}},
		Egress: []harness.PolicyRule{{To: []harness.PolicyPeer{peer}, Ports: ports}},
	}
	if j == policiesPerSpace-1 { // what the measured traffic needs is in the last policy to be tried, and all 10,000 pods are its peers
		everyone := []harness.PolicyPeer{{NamespaceSelector: &harness.LabelSelector{}}}
		spec.Ingress = []harness.PolicyRule{{From: everyone, Ports: []harness.PolicyPort{{Port: 1024, EndPort: 65535}}}}
		spec.Egress = []harness.PolicyRule{{To: everyone}}
	}
	return harness.ToJSON(spec)
}

func benchPod(i, j int) harness.KubePod {
	name := fmt.Sprint("pod", j)
	return harness.KubePod{
		Namespace: space(i), Name: name, NodeName: "elsewhere", Ports: []harness.ContainerPort{{Name: "web", Number: 8000 + j%3}},
		Labels: harness.Labels{
			"app": fmt.Sprint("app", j%10), "pod-template-hash": fmt.Sprintf("%010x", i*10+j%10),
			"statefulset.kubernetes.io/pod-name": name,
		},
	}
}

func connectionsPerSecond(from, to *harness.Pod) func() float64 {
	const count = 2000
	listener := to.ListenTCP(0)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	address := &net.TCPAddr{IP: to.Addrs[0].AsSlice(), Port: listener.Addr().(*net.TCPAddr).Port}
	return func() (rate float64) {
		from.Do(func() {
			start := time.Now()
			for range count {
				conn, err := net.DialTCP("tcp", nil, address)
				from.Node.Must(err)
				from.Node.Must(errors.Join(conn.SetLinger(0), conn.Close())) // so that ports do not run out
			}
			rate = count / time.Since(start).Seconds() / 1000
		})
		return rate
	}
}

func BenchmarkPolicy(b *testing.B) {
	c := newBenchCluster(b)
	harness.Parallel(spaces, 8, func(i int) {
		c.SetNamespace(space(i), harness.Labels{"team": fmt.Sprint("team", i%10)})
		for j := 1; j < podsPerSpace; j++ {
			p := c.CreatePod(benchPod(i, j))
			c.SetPodIPs(p.Namespace, p.Name, []netip.Addr{netip.AddrFrom4([4]byte{10, 33, byte(i), byte(j)})})
		}
		for j := range policiesPerSpace {
			c.Do("POST", harness.PoliciesPath(space(i)), "%s", harness.PolicyManifest(space(i), fmt.Sprint("policy", j), benchPolicy(i, j)))
		}
	})
	m := c.Join(1)[0]
	var local []harness.KubePod
	for i := range spaces {
		local = append(local, m.RunPod(benchPod(i, 0)))
	}
	m.StopAgent() // so that the peak includes a start with everything there
	m.StartAgent().AwaitPolicies(spaces * policiesPerSpace)
	harness.Equal(b, "the policies that select local pods", m.Report().Policy.Local, spaces*policiesPerSpace)
	timeChanges(m, local[0], local[1])
	peak := mebibytes(m, "VmHWM")
	fmt.Printf("=> peak memory: %.0f MiB (bar 128: %s)\n", peak, harness.Verdict(peak < 128))

	// A second node under policy, and two without; each pair on one node is a path too.
	far := c.Join(1)[0].RunPod(harness.KubePod{Namespace: space(2), Name: "far", Labels: harness.Labels{"app": "app0"}})
	plain := [2]*harness.Member{c.PlugIn().Register().StartAgent("EXPECT_NPC=0"), c.PlugIn().Register().StartAgent("EXPECT_NPC=0")}
	c.AwaitMesh(c.Members...)
	from, near, away := plain[0].AddPod(), plain[0].AddPod(), plain[1].AddPod()
	time.Sleep(5 * time.Second)
	for _, path := range []struct {
		name         string
		ours, theirs *harness.Pod
	}{{"on one node", local[1].Pod, near}, {"across nodes", far.Pod, away}} {
		series := interleave(gigabits(local[0].Pod, path.ours, path.ours.Addrs[0]), gigabits(from, path.theirs, path.theirs.Addrs[0]))
		printRatio("throughput "+path.name+", against EXPECT_NPC=0", "Gbit/s", series[0], series[1], 0.85)
		series = interleave(connectionsPerSecond(local[0].Pod, path.ours), connectionsPerSecond(from, path.theirs))
		printRatio("new connections "+path.name, "thousand a second", series[0], series[1], 0.85)
	}
}

// timeChanges goes from just before a request to the API until a packet gets the new verdict.
func timeChanges(m *harness.Member, client, server harness.KubePod) {
	const changes, port = 200, 53
	listener, sender := server.ListenUDP(port), client.ListenUDP(0)
	passes := func() bool {
		_, err := sender.WriteTo([]byte{0}, &net.UDPAddr{IP: server.Addrs[0].AsSlice(), Port: port})
		m.Must(errors.Join(err, listener.SetReadDeadline(time.Now().Add(time.Millisecond))))
		_, err = listener.Read(make([]byte, 1))
		return err == nil
	}
	gate := func(key string) {
		m.Cluster.ApplyPolicy(server.Namespace, "gate",
			fmt.Sprintf(`{"podSelector": {}, "ingress": [{"ports": [{"port": %d, "protocol": "UDP"}], "from": [
			{"namespaceSelector": {"matchExpressions": [{"key": "closed", "operator": "DoesNotExist"}]},
			"podSelector": {"matchExpressions": [{"key": %q, "operator": "Exists"}]}}]}]}`, port, key))
	}
	choose := func(open bool, yes, no string) string {
		if open {
			return yes
		}
		return no
	}
	gate("app")
	m.Eventually("the gate is open", passes)
	for _, kind := range []struct {
		name   string
		change func(open bool)
	}{
		{"a policy", func(open bool) { gate(choose(open, "app", "nobody")) }},
		{"a pod's label", func(open bool) {
			m.Cluster.Relabel(harness.PodsPath(client.Namespace)+"/"+client.Name, harness.Labels{choose(open, "app", "was"): "app0"})
		}},
		{"a namespace's label", func(open bool) {
			m.Cluster.Relabel("/api/v1/namespaces/"+client.Namespace, harness.Labels{choose(open, "team", "closed"): "team0"})
		}},
	} {
		var took harness.Samples
		for i := range changes {
			start, open := time.Now(), i%2 == 1
			kind.change(open)
			m.Eventually("the change is in force", func() bool { return passes() == open })
			took = append(took, time.Since(start))
			time.Sleep(50 * time.Millisecond)
			harness.Drain(listener, time.Millisecond)
		}
		fmt.Printf("=> from a change of %s to enforcement: median %.0f ms, p99 %.0f ms (bar 250: %s)\n",
			kind.name, took.Quantile(.5), took.Quantile(.99), harness.Verdict(took.Quantile(.99) < 250))
	}
}
