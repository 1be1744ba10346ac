package harness

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	hostnode "weave-cni/internal/node"
	"weave-cni/netutil"
)

// A Pod is a network namespace on a node.
type Pod struct {
	Node  *Node
	Name  string
	ID    string
	Addrs []netip.Addr // from its last ADD
}

// NewPod makes a network namespace that is not attached yet.
func (n *Node) NewPod() *Pod {
	p := &Pod{Node: n, Name: fmt.Sprintf("pod%d", n.PodCount.Add(1))}
	p.ID = "container-" + p.Name
	p.Create()
	return p
}

// NewPods makes several.
func (n *Node) NewPods(count int) []*Pod {
	pods := make([]*Pod, count)
	for i := range pods {
		pods[i] = n.NewPod()
	}
	return pods
}

// Self is the node's own namespace, as one end of a connection.
func (n *Node) Self() *Pod { return &Pod{Node: n} }

// Path is where the pod's namespace is mounted.
func (p *Pod) Path() string { return "/run/netns/" + p.Name }

// Create makes the namespace, also again after Unmount.
func (p *Pod) Create() {
	p.Node.Write(p.Path(), "")
	p.Node.Must(unix.Unshare(unix.CLONE_NEWNET))
	defer p.Node.Enter()
	p.Node.Must(unix.Mount("/proc/thread-self/ns/net", p.Path(), "", unix.MS_BIND, ""))
}

// Destroy removes the namespace with no DEL. It returns once the namespace has lost
// its last user, which may be before the kernel has removed its links.
func (p *Pod) Destroy() {
	p.Unmount()
	p.Node.withKernel(func(host *hostnode.Node) {
		p.Node.Eventually("the namespace is dead", func() bool {
			return !slices.ContainsFunc(p.Node.Links(), func(l netutil.Link) bool { return p.Owns(l) && !host.PeerDying(l) })
		})
	})
}

// Vanish is like Destroy, but returns only when the kernel has removed its links.
func (p *Pod) Vanish() {
	p.Unmount()
	p.Node.Eventually("its link is gone", func() bool { return !slices.ContainsFunc(p.Node.Links(), p.Owns) })
}

// Owns says whether a link is the pod's host veth.
func (p *Pod) Owns(hostLink netutil.Link) bool { return strings.Contains(hostLink.Alias, " "+p.ID+" ") }

// Unmount removes the namespace, and does not wait for the kernel to finish with it.
func (p *Pod) Unmount() {
	p.Node.Enter()
	p.Node.Must(unix.Unmount(p.Path(), unix.MNT_DETACH))
	p.Node.Must(os.Remove(p.Path()))
}

// Do calls f in the pod's network namespace.
func (p *Pod) Do(f func()) {
	if p.enter(); p.Name != "" {
		defer p.Node.Enter()
	}
	f()
}

func (p *Pod) enter() {
	p.Node.Enter()
	if p.Name != "" {
		fd := p.Node.open(p.Path())
		p.Node.Must(errors.Join(unix.Setns(fd, unix.CLONE_NEWNET), unix.Close(fd)))
	}
}

// Sh runs a script in the pod. It must succeed, and have no single quote.
func (p *Pod) Sh(format string, args ...any) (output string) {
	p.Node.T.Helper()
	return p.Node.Sh("ip netns exec %s sh -ec '%s'", p.Name, fmt.Sprintf(format, args...))
}

// HeldAddrs returns the addresses that the pod really has, lo and link-local ones aside.
func (p *Pod) HeldAddrs() (addrs []netip.Addr) {
	p.Do(func() {
		all, err := net.InterfaceAddrs()
		p.Node.Must(err)
		for _, a := range all {
			if addr := netip.MustParsePrefix(a.String()).Addr(); addr.IsGlobalUnicast() {
				addrs = append(addrs, addr)
			}
		}
	})
	return addrs
}

// bind listens in the pod, and waits for a port that is in use: a program that a parallel test is starting
// holds copies of all our sockets, closed ones too, until its exec.
func (p *Pod) bind(listen func() error) {
	p.Node.T.Helper()
	var err error
	p.Node.Eventually("the port is free", func() bool {
		p.Do(func() { err = listen() })
		return !errors.Is(err, unix.EADDRINUSE)
	})
	p.Node.Must(err)
}

// Exchange carries one UDP datagram to server's port by way of dst, and one back.
// Neither is ever repeated. It returns the source that server saw.
func (p *Pod) Exchange(server *Pod, port int, dst string, wait time.Duration) (netip.Addr, error) {
	var listener *net.UDPConn
	var client net.Conn
	var err error
	host, dstPort, mapped := strings.Cut(dst, "#")
	network := "udp6"
	if netip.MustParseAddr(host).Is4() {
		network = "udp4"
	}
	local := &net.UDPAddr{Port: port}
	if !mapped {
		local.IP = net.ParseIP(host)
	}
	server.bind(func() error { listener, err = net.ListenUDP(network, local); return err })
	defer listener.Close()
	if !mapped {
		dstPort = fmt.Sprint(listener.LocalAddr().(*net.UDPAddr).Port)
	}
	p.Do(func() { client, err = net.Dial(network, net.JoinHostPort(host, dstPort)) })
	if err != nil {
		return netip.Addr{}, err
	}
	defer client.Close()
	deadline, buffer := time.Now().Add(wait), make([]byte, 1)
	p.Node.Must(errors.Join(listener.SetDeadline(deadline), client.SetDeadline(deadline)))
	if _, err := client.Write(buffer); err != nil {
		return netip.Addr{}, err
	}
	_, from, err := listener.ReadFromUDPAddrPort(buffer)
	if err != nil {
		return netip.Addr{}, err
	}
	_, err = listener.WriteToUDPAddrPort(buffer, from)
	if err == nil {
		_, err = client.Read(buffer)
	}
	return from.Addr().Unmap(), err
}

// Reach must get through to server at dst, and returns the source that server saw.
func (p *Pod) Reach(server *Pod, dst any) string {
	p.Node.T.Helper()
	return p.ReachPort(server, 0, fmt.Sprint(dst))
}

// ReachPort is like Reach, where dst may be ADDRESS#PORT, mapped to server's port.
func (p *Pod) ReachPort(server *Pod, port int, dst string) string {
	p.Node.T.Helper()
	source, err := p.Exchange(server, port, dst, 10*time.Second)
	if err != nil {
		p.Node.T.Fatalf("%q cannot reach %q at %s: %v", p.Name, server.Name, dst, err)
	}
	return source.String()
}

// CannotReach fails if a datagram gets to server at dst and is answered.
func (p *Pod) CannotReach(server *Pod, dst any) {
	p.Node.T.Helper()
	if _, err := p.Exchange(server, 0, fmt.Sprint(dst), 200*time.Millisecond); err == nil {
		p.Node.T.Fatalf("%q reaches %q at %s", p.Name, server.Name, dst)
	}
}

// ReachPod must get through on every address of other.
func (p *Pod) ReachPod(other *Pod) {
	p.Node.T.Helper()
	if len(other.Addrs) == 0 {
		p.Node.T.Fatalf("%s has no address", other.Name)
	}
	for _, addr := range other.Addrs {
		p.Reach(other, addr)
	}
}

// The node's uplink, and the router at its other end.
const (
	Node4    = "192.0.2.1"
	Outside4 = "192.0.2.254"
	Node6    = "2001:db8::1"
	Outside6 = "2001:db8::fe"
)

// Outside gives the node an uplink, eth0. The router has no route to pods, so it answers them only through masquerade.
func (n *Node) Outside() *Pod {
	n.T.Helper()
	router := n.NewPod()
	n.Sh(`ip link add eth0 index 1000 type veth peer name wan netns %[1]s
		echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad
		ip netns exec %[1]s sh -c 'echo 0 >/proc/sys/net/ipv6/conf/wan/accept_dad'
		ip link set eth0 up; ip -n %[1]s link set wan up
		ip address add %[2]s/24 dev eth0; ip address add %[3]s/64 dev eth0 nodad
		ip -n %[1]s address add %[4]s/24 dev wan; ip -n %[1]s address add %[5]s/64 dev wan nodad
		ip route add default via %[4]s; ip route add default via %[5]s`, router.Name, Node4, Node6, Outside4, Outside6)
	n.Self().Reach(router, Outside6)
	return router
}
