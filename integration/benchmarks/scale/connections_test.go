//go:build e2e

package scale

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"weave-cni/integration/harness"
)

const servicePort = 9000

// A service is a pod with a namespace of its own, whose policies let the client in only by their last rule or port.
type service struct {
	name  string
	rules []string // one for each policy
	effect
	costs harness.Samples
}

// portEach gives each of count policies its own port.
func portEach(count int, peer func(fromLast int) string) (rules []string) {
	for fromLast := count - 1; fromLast >= 0; fromLast-- {
		rules = append(rules, fmt.Sprintf(`{"from": [%s], "ports": [{"port": %d}]}`, peer(fromLast), servicePort+fromLast))
	}
	return rules
}

// BenchmarkConnections measures new TCP connections a second on one core, against a pod with one policy.
func BenchmarkConnections(b *testing.B) {
	const rounds, firstNamespace = 31, 910
	n := newRealNode(b, world{nodes: 500, namespaces: 1000})
	anyPod := func(int) string { return `{"namespaceSelector": {}}` }
	oneNamespace := func(fromLast int) string {
		return inNamespace(namespace((n.clientNamespace() + fromLast) % n.namespaces))
	}
	scattered := jsonList(20_000, func(i int) string { return fmt.Sprintf(`{"port": %d}`, servicePort+2*(19_999-i)) }) // not one range
	services := []*service{
		{name: "one policy", rules: portEach(1, anyPod)},
		{name: "1,000 policies", rules: portEach(1000, anyPod)},
		{name: "1,000 policies, each with its own selector", rules: portEach(1000, oneNamespace)},
		{name: "20,000 ports", rules: []string{`{"ports": ` + scattered + `}`}},
	}
	n.start()
	client := n.runPod(namespace(n.clientNamespace()), nil)
	for i, s := range services {
		s.start(n, namespace(firstNamespace+i), client)
	}
	for _, s := range services {
		n.until(s.name+" is in force", 10*time.Millisecond, s.isInForce)
	}
	time.Sleep(2 * time.Second)
	for round := range rounds {
		for i := range services {
			s := services[(round+i)%len(services)]
			s.costs = append(s.costs, connectionCost(s.allowed))
		}
	}
	fmt.Printf("=> %s: %.0f connections a second\n", services[0].name, 1000/services[0].costs.Quantile(.5))
	for _, s := range services[1:] {
		ratio := medianRatio(services[0].costs, s.costs)
		fmt.Printf("=> %s: %.0f a second; the median of %d pairs is %.2fx (bar 0.8x: %s)\n",
			s.name, 1000/s.costs.Quantile(.5), rounds, ratio, harness.Verdict(ratio >= 0.8))
	}
	n.printEvents()
}

func (s *service) start(n *node, namespace string, client *pod) {
	server := n.runPod(namespace, nil).end()
	s.effect = effect{allowed: flow{client.end(), server, servicePort}, denied: flow{client.end(), server, servicePort - 1}}
	for i, rule := range s.rules {
		n.api.Put("networkpolicies", newPolicy(namespace, fmt.Sprintf("p%04d", i), `{"policyTypes": ["Ingress"], "ingress": [%s]}`, rule))
	}
}

func medianRatio(dividends, divisors harness.Samples) float64 {
	ratios := make([]float64, len(dividends))
	for i := range ratios {
		ratios[i] = dividends[i].Seconds() / divisors[i].Seconds()
	}
	slices.Sort(ratios)
	return ratios[len(ratios)/2]
}

// connectionCost is the CPU time of a connection. One thread does the work of both ends, and the kernel's between them.
func connectionCost(f flow) (cost time.Duration) {
	const count = 1500
	n, address := f.from.Node, &unix.SockaddrInet4{Addr: f.to.addr.As4(), Port: int(f.port)}
	var listener int
	f.to.Do(func() {
		var err error
		listener, err = unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		n.Must(errors.Join(err, unix.Bind(listener, address), unix.Listen(listener, 128)))
	})
	defer unix.Close(listener)
	f.from.Do(func() {
		start := threadTime(n)
		for range count {
			if err := connectOnce(listener, address); err != nil { // Must would add its own time
				n.Must(err)
			}
		}
		cost = (threadTime(n) - start) / count
	})
	return cost
}

func connectOnce(listener int, address unix.Sockaddr) error {
	client, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open a socket: %w", err)
	}
	if err := unix.Connect(client, address); err != nil {
		return errors.Join(fmt.Errorf("connect: %w", err), unix.Close(client))
	}
	server, _, err := unix.Accept(listener)
	reset := &unix.Linger{Onoff: 1} // so that ports do not run out
	return errors.Join(err, unix.SetsockoptLinger(client, unix.SOL_SOCKET, unix.SO_LINGER, reset), unix.Close(client), unix.Close(server))
}

func threadTime(n *harness.Node) time.Duration {
	var now unix.Timespec
	n.Must(unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now))
	return time.Duration(now.Nano())
}
