//go:build e2e

package integration

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"
)

// The cluster has 100 namespaces in 10 teams. Each has 100 pods of 10 apps, one of them on the
// node, and 10 policies, all of which select that pod: every policy costs the node its rules.
const spaces, podsPerSpace, policiesPerSpace = 100, 100, 10

func space(i int) string { return fmt.Sprint("space", i) }

func benchPolicy(i, j int) string {
	pods := func(app int) *labelSelector {
		return &labelSelector{MatchLabels: labels{"app": fmt.Sprint("app", app%10)}}
	}
	team := &labelSelector{MatchLabels: labels{"team": fmt.Sprint("team", (i+j)%10)}}
	peer := []policyPeer{
		{PodSelector: pods(j)},                                      // 10 pods
		{PodSelector: pods(i / 10), NamespaceSelector: team},        // 100
		{NamespaceSelector: team},                                   // 1,000
		{PodSelector: pods(j), NamespaceSelector: &labelSelector{}}, // 1,000
		{IPBlock: &ipBlock{netip.MustParsePrefix("192.168.0.0/16"), []netip.Prefix{netip.PrefixFrom(netip.AddrFrom4([4]byte{192, 168, byte(i)}), 24)}}},
	}[j%5]
	ports := []policyPort{{Port: 7000 + j}, {Port: "web"}}
	spec := policySpec{PodSelector: *pods(0), Ingress: []policyRule{{From: []policyPeer{peer}, Ports: ports}}, Egress: []policyRule{{To: []policyPeer{peer}, Ports: ports}}}
	if j == policiesPerSpace-1 { // what the measured traffic needs is in the last policy to be tried, and all 10,000 pods are its peers
		everyone := []policyPeer{{NamespaceSelector: &labelSelector{}}}
		spec.Ingress, spec.Egress = []policyRule{{From: everyone, Ports: []policyPort{{Port: 1024, EndPort: 65535}}}}, []policyRule{{To: everyone}}
	}
	return toJSON(spec)
}

func benchPod(i, j int) kubePod {
	name := fmt.Sprint("pod", j)
	return kubePod{
		Namespace: space(i), Name: name, Node: "elsewhere", Ports: []containerPort{{Name: "web", Number: 8000 + j%3}},
		Labels: labels{"app": fmt.Sprint("app", j%10), "pod-template-hash": fmt.Sprintf("%010x", i*10+j%10), "statefulset.kubernetes.io/pod-name": name},
	}
}

func connectionsPerSecond(from, to *pod) func() float64 {
	const count = 2000
	listener := to.listenTCP(0)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	address := &net.TCPAddr{IP: to.addrs[0].AsSlice(), Port: listener.Addr().(*net.TCPAddr).Port}
	return func() (rate float64) {
		from.do(func() {
			start := time.Now()
			for range count {
				conn, err := net.DialTCP("tcp", nil, address)
				from.n.must(err)
				from.n.must(errors.Join(conn.SetLinger(0), conn.Close())) // so that ports do not run out
			}
			rate = count / time.Since(start).Seconds() / 1000
		})
		return rate
	}
}

func BenchmarkPolicy(b *testing.B) {
	c := newBenchCluster(b)
	parallel(spaces, 8, func(i int) {
		c.setNamespace(space(i), labels{"team": fmt.Sprint("team", i%10)})
		for j := 1; j < podsPerSpace; j++ {
			p := c.createPod(benchPod(i, j))
			c.setPodIPs(p.Namespace, p.Name, []netip.Addr{netip.AddrFrom4([4]byte{10, 33, byte(i), byte(j)})})
		}
		for j := range policiesPerSpace {
			c.do("POST", policiesPath(space(i)), "%s", policyManifest(space(i), fmt.Sprint("policy", j), benchPolicy(i, j)))
		}
	})
	m := c.join(1)[0]
	var local []kubePod
	for i := range spaces {
		local = append(local, m.run(benchPod(i, 0)))
	}
	m.stopAgent() // so that the peak includes a start with everything there
	m.startAgent().awaitPolicies(spaces * policiesPerSpace)
	equal(b, "the policies that select local pods", m.report().Policy.Local, spaces*policiesPerSpace)
	timeChanges(m, local[0], local[1])
	peak := m.mebibytes("VmHWM")
	fmt.Printf("=> peak memory: %.0f MiB (bar 128: %s)\n", peak, verdict(peak < 128))

	// A second node under policy, and two without; each pair on one node is a path too.
	far := c.join(1)[0].run(kubePod{Namespace: space(2), Name: "far", Labels: labels{"app": "app0"}})
	plain := [2]*member{c.plugIn().register().startAgent("EXPECT_NPC=0"), c.plugIn().register().startAgent("EXPECT_NPC=0")}
	c.awaitMesh(c.members...)
	from, near, away := plain[0].add(), plain[0].add(), plain[1].add()
	time.Sleep(5 * time.Second)
	for _, path := range []struct {
		name         string
		ours, theirs *pod
	}{{"on one node", local[1].pod, near}, {"across nodes", far.pod, away}} {
		series := interleave(gigabits(local[0].pod, path.ours, path.ours.addrs[0]), gigabits(from, path.theirs, path.theirs.addrs[0]))
		printRatio("throughput "+path.name+", against EXPECT_NPC=0", "Gbit/s", series[0], series[1], 0.85)
		series = interleave(connectionsPerSecond(local[0].pod, path.ours), connectionsPerSecond(from, path.theirs))
		printRatio("new connections "+path.name, "thousand a second", series[0], series[1], 0.85)
	}
}

// timeChanges goes from just before a request to the API until a packet gets the new verdict.
func timeChanges(m *member, client, server kubePod) {
	const changes, port = 200, 53
	listener, sender := server.listenUDP(port), client.listenUDP(0)
	passes := func() bool {
		_, err := sender.WriteTo([]byte{0}, &net.UDPAddr{IP: server.addrs[0].AsSlice(), Port: port})
		m.must(errors.Join(err, listener.SetReadDeadline(time.Now().Add(time.Millisecond))))
		_, err = listener.Read(make([]byte, 1))
		return err == nil
	}
	gate := func(key string) {
		m.c.applyPolicy(server.Namespace, "gate", fmt.Sprintf(`{"podSelector": {}, "ingress": [{"ports": [{"port": %d, "protocol": "UDP"}], "from": [
			{"namespaceSelector": {"matchExpressions": [{"key": "closed", "operator": "DoesNotExist"}]},
			"podSelector": {"matchExpressions": [{"key": %q, "operator": "Exists"}]}}]}]}`, port, key))
	}
	choose := func(open bool, yes, no string) string { return map[bool]string{true: yes, false: no}[open] }
	gate("app")
	m.eventually("the gate is open", passes)
	for _, kind := range []struct {
		name   string
		change func(open bool)
	}{
		{"a policy", func(open bool) { gate(choose(open, "app", "nobody")) }},
		{"a pod's label", func(open bool) {
			m.c.relabel(podsPath(client.Namespace)+"/"+client.Name, labels{choose(open, "app", "was"): "app0"})
		}},
		{"a namespace's label", func(open bool) {
			m.c.relabel("/api/v1/namespaces/"+client.Namespace, labels{choose(open, "team", "closed"): "team0"})
		}},
	} {
		var took samples
		for i := range changes {
			start, open := time.Now(), i%2 == 1
			kind.change(open)
			m.eventually("the change is in force", func() bool { return passes() == open })
			took = append(took, time.Since(start))
			time.Sleep(50 * time.Millisecond)
			drain(listener, time.Millisecond)
		}
		fmt.Printf("=> from a change of %s to enforcement: median %.0f ms, p99 %.0f ms (bar 250: %s)\n", kind.name, took.quantile(.5), took.quantile(.99), verdict(took.quantile(.99) < 250))
	}
}
