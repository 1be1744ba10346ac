package netcheck

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"weave-cni/internal/api"
)

const (
	attemptTimeout = time.Second
	// podTimeout covers a server that is still starting. rulesTimeout covers kube-proxy or an agent that has yet to see a new object.
	podTimeout, rulesTimeout = 4 * time.Second, 15 * time.Second
)

// Probe runs all the tests of a plan at once.
func Probe(plan api.CheckPlan) ([]api.CheckResult, error) {
	link, err := net.InterfaceByName(podLink)
	if err != nil {
		return nil, fmt.Errorf("find %s: %w", podLink, err)
	}
	var p prober
	for _, test := range plan.Tests {
		switch test {
		case api.TestConnect:
			p.startForServers(test, plan, podTimeout, func(to netip.Addr) error { return connect(to, api.CheckGuardedPort) })
		case api.TestFullSize:
			p.startForServers(test, plan, podTimeout, func(to netip.Addr) error { return sendFullSize(to, link.MTU) })
		case api.TestMulticast:
			p.startForServers(test, plan, podTimeout, sendToGroup)
		case api.TestPolicy:
			p.startForServers(test, plan, rulesTimeout, obeysPolicy)
		case api.TestService:
			p.start(test, "", func() error { return retryEach(plan.Service, rulesTimeout, connectToService) })
		case api.TestDNS:
			p.start(test, "", func() error { return retry(podTimeout, func() error { return resolve(plan.DNSName) }) })
		default:
			p.start(test, "", func() error { return errors.New("this image does not know the test") })
		}
	}
	p.running.Wait()
	return p.results, nil
}

type prober struct {
	running sync.WaitGroup
	mutex   sync.Mutex
	results []api.CheckResult
}

func (p *prober) start(test, to string, run func() error) {
	p.running.Go(func() {
		result := api.CheckResult{Test: test, To: to}
		if err := run(); err != nil {
			result.Error = err.Error()
		}
		p.mutex.Lock()
		defer p.mutex.Unlock()
		p.results = append(p.results, result)
	})
}

func (p *prober) startForServers(test string, plan api.CheckPlan, timeout time.Duration, try func(netip.Addr) error) {
	for node, addrs := range plan.Servers {
		p.start(test, node, func() error { return retryEach(addrs, timeout, try) })
	}
}

func retryEach(addrs []netip.Addr, timeout time.Duration, try func(netip.Addr) error) error {
	if len(addrs) == 0 {
		return errors.New("it has no address in the pods' family")
	}
	for _, addr := range addrs {
		if err := retry(timeout, func() error { return try(addr) }); err != nil {
			return err
		}
	}
	return nil
}

func retry(timeout time.Duration, try func() error) error {
	for deadline := time.Now().Add(timeout); ; time.Sleep(attemptTimeout / 10) {
		if err := try(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

func connect(to netip.Addr, port uint16) error {
	conn, err := net.DialTimeout("tcp", netip.AddrPortFrom(to, port).String(), attemptTimeout)
	if err != nil {
		return err
	}
	return conn.Close()
}

// connectToService connects many times, so that the Service leads to other nodes too.
func connectToService(service netip.Addr) error {
	const times = 20
	for range times {
		if err := connect(service, api.CheckOpenPort); err != nil {
			return err
		}
	}
	return nil
}

// obeysPolicy tries the allowed port last, so that a path which has just failed does not pass for a policy at work.
func obeysPolicy(to netip.Addr) error {
	switch err := connect(to, api.CheckGuardedPort); {
	case err == nil:
		return fmt.Errorf("port %d of %s is denied, and yet it answers", api.CheckGuardedPort, to)
	case !os.IsTimeout(err):
		return err
	}
	if err := connect(to, api.CheckOpenPort); err != nil {
		return fmt.Errorf("the allowed port does not answer: %w", err)
	}
	return nil
}

func sendFullSize(to netip.Addr, mtu int) error {
	headers := 48
	if to.Is4() {
		headers = 28
	}
	if err := exchange(netip.AddrPortFrom(to, api.CheckOpenPort), to, mtu-headers); err != nil {
		return fmt.Errorf("a packet of %d bytes: %w", mtu, err)
	}
	return nil
}

func sendToGroup(member netip.Addr) error {
	if member.Is6() {
		return exchange(group6, member, 1)
	}
	return exchange(group4, member, 1)
}

// exchange sends a datagram, and waits for its echo from one address.
func exchange(to netip.AddrPort, echoFrom netip.Addr, size int) error {
	conn, err := net.ListenUDP(map[bool]string{true: "udp4", false: "udp6"}[echoFrom.Is4()], nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	buffer := make([]byte, maxDatagram)
	if _, err := conn.WriteToUDPAddrPort(buffer[:size], to); err != nil {
		return err
	}
	if err := conn.SetDeadline(time.Now().Add(attemptTimeout)); err != nil {
		return err
	}
	for {
		received, from, err := conn.ReadFromUDPAddrPort(buffer)
		if os.IsTimeout(err) {
			return fmt.Errorf("no echo from %s", echoFrom)
		} else if err != nil || (from.Addr() == echoFrom && received == size) {
			return err
		}
	}
}

func resolve(name string) error {
	ctx, cancel := context.WithTimeout(context.Background(), podTimeout)
	defer cancel()
	_, err := net.DefaultResolver.LookupHost(ctx, name)
	return err
}
