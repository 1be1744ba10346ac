//go:build e2e

package harness

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

// NodePort is the port by which [Flows] come in from the outside.
const NodePort = 30080

// flowInterval is the time between a flow's packets. An emulated processor needs longer.
func flowInterval() time.Duration {
	if IsGuest() {
		return 100 * time.Millisecond
	}
	return 10 * time.Millisecond
}

// Flows are streams and datagrams that carry the Marker until the test ends.
type Flows struct {
	node *Node

	stopped atomic.Bool

	mutex sync.Mutex
	all   []*flow
}

type flow struct {
	name    string
	arrived time.Time
	longest time.Duration // between two arrivals
	err     error
	denied  bool // nothing may arrive
}

// NewFlows returns none yet.
func (n *Node) NewFlows() *Flows { return &Flows{node: n} }

// AddEveryKind adds TCP and UDP in each family, from a pod and from its node, and multicast and broadcast.
func (f *Flows) AddEveryKind(from, to *Pod) *Flows {
	f.AddUnicast(from, to).AddMulticast(from, to)
	f.addDatagrams(fmt.Sprint("broadcast to ", to.Addrs[0]), from, "10.47.255.255", to.ListenUDP(0))
	return f
}

// AddUnicast adds TCP and UDP in each family, from a pod and from its node.
func (f *Flows) AddUnicast(from, to *Pod) *Flows {
	for _, addr := range to.Addrs {
		for name, client := range map[string]*Pod{"a pod": from, "a node": from.Node.Self()} {
			near, far := client.Connect(to, addr)
			f.AddStream(fmt.Sprint("TCP from ", name, " to ", addr), near, far)
			f.addDatagrams(fmt.Sprint("UDP from ", name, " to ", addr), client, addr, to.ListenUDP(0))
		}
	}
	return f
}

// AddMulticast adds a flow to a port of its own, so that no other stands in for it.
func (f *Flows) AddMulticast(from, to *Pod) *Flows {
	member := to.joinGroupOn(0)
	port := member.LocalAddr().(*net.UDPAddr).AddrPort().Port()
	from.AwaitDelivery(Receiver{member, netip.AddrPortFrom(netip.MustParseAddr(MulticastGroup), port)}) // the join is no gap
	f.addDatagrams(fmt.Sprint("multicast to ", to.Addrs[0]), from, MulticastGroup, member)
	return f
}

// AddNewConnections adds a flow whose every datagram is a new connection, and must arrive with the sender's own address.
func (f *Flows) AddNewConnections(from, to *Pod) *Flows {
	f.dialAgainAndAgain(f.add(fmt.Sprint("new connections to ", to.Addrs[0])), from, to, func(source netip.Addr) error {
		if source != from.Addrs[0] {
			return fmt.Errorf("one came from %s, and not from %s", source, from.Addrs[0])
		}
		return nil
	})
	return f
}

// AddDenied adds new connections of which none may arrive.
func (f *Flows) AddDenied(from, to *Pod) *Flows {
	denied := f.add(fmt.Sprint("the denial of connections to ", to.Addrs[0]))
	denied.denied = true
	f.dialAgainAndAgain(denied, from, to, func(source netip.Addr) error { return fmt.Errorf("one from %s was let through", source) })
	return f
}

func (f *Flows) dialAgainAndAgain(one *flow, from, to *Pod, judge func(source netip.Addr) error) {
	listener, buffer := to.ListenUDP(0), make([]byte, len(Marker))
	target := net.JoinHostPort(to.Addrs[0].String(), fmt.Sprint(listener.LocalAddr().(*net.UDPAddr).Port))
	entered := make(chan struct{})
	go func() {
		from.enter() // for good: the thread ends with the goroutine
		close(entered)
		f.repeat(func() bool {
			if conn, err := net.Dial("udp", target); err == nil { // a failure shows as a gap
				_, _ = io.WriteString(conn, Marker)
				_ = conn.Close()
			}
			return true
		})
	}()
	<-entered
	go func() {
		for goesOn := true; goesOn; {
			_, source, err := listener.ReadFromUDPAddrPort(buffer)
			goesOn = f.note(one, cmp.Or(err, judge(source.Addr().Unmap())))
		}
	}()
}

// AddOutside adds a connection that leaves the cluster, and so lacks the marker.
func (f *Flows) AddOutside(near, far net.Conn) {
	f.addStream("TCP to the outside", near, far, "outside")
}

// Stop ends the sending.
func (f *Flows) Stop() { f.stopped.Store(true) }

// AddDatagrams adds one flow of UDP.
func (f *Flows) AddDatagrams(from, to *Pod) {
	f.addDatagrams("UDP", from, to.Addrs[0], to.ListenUDP(0))
}

// AddNodePort adds a connection from the client to the server's port 8080, by way of a node's NodePort.
func (f *Flows) AddNodePort(client, server *Pod, hosts ...string) *Flows {
	for _, host := range hosts {
		f.AddService(client, server, host, NodePort)
	}
	return f
}

// AddService adds a connection from the client to the server's port 8080, by way of a host's port.
func (f *Flows) AddService(client, server *Pod, host string, port int) *Flows {
	listener := server.ListenTCP(8080)
	defer listener.Close()
	var near net.Conn
	name := fmt.Sprintf("the port %d of %s", port, host)
	f.node.Eventually(name+" answers", func() bool {
		near, _ = client.Dial("tcp", host, port, time.Second)
		return near != nil
	})
	far, err := acceptPeerOf(near, listener)
	f.node.Must(err)
	f.node.T.Cleanup(func() { _, _ = near.Close(), far.Close() })
	f.AddStream(name, near, far)
	return f
}

// acceptPeerOf returns the other end of a connection. A dial that timed out may have connected all the same,
// and waits in the same queue. NAT hides which is whose, so the client's first byte decides.
func acceptPeerOf(client net.Conn, listener *net.TCPListener) (net.Conn, error) {
	deadline, first := time.Now().Add(Timeout), []byte{0}
	if _, err := client.Write(first); err != nil {
		return nil, err
	}
	if err := listener.SetDeadline(deadline); err != nil {
		return nil, err
	}
	for {
		conn, err := listener.Accept()
		if err != nil {
			return nil, err
		}
		if err := conn.SetReadDeadline(deadline); err != nil {
			return nil, err
		}
		if _, err := conn.Read(first); err == nil {
			return conn, conn.SetReadDeadline(time.Time{})
		}
		_ = conn.Close()
	}
}

// AddStream sends on a connection, and has the other end echo it.
func (f *Flows) AddStream(name string, near, far net.Conn) { f.addStream(name, near, far, Marker) }

func (f *Flows) addStream(name string, near, far net.Conn, text string) {
	go func() { _, _ = io.Copy(struct{ io.Writer }{far}, struct{ io.Reader }{far}); _ = far.Close() }() // near finds out
	stream, buffer := f.add(name), make([]byte, len(text))
	go f.repeat(func() bool {
		_, writeErr := io.WriteString(near, text)
		_, readErr := io.ReadFull(near, buffer)
		return f.note(stream, errors.Join(writeErr, readErr))
	})
}

func (f *Flows) addDatagrams(name string, from *Pod, addr any, listener *net.UDPConn) {
	conn, err := from.Dial("udp", addr, listener.LocalAddr().(*net.UDPAddr).Port, Timeout)
	f.node.Must(err)
	f.node.T.Cleanup(func() { _ = conn.Close() })
	datagrams, buffer := f.add(name), make([]byte, len(Marker))
	go f.repeat(func() bool {
		_, _ = io.WriteString(conn, Marker) // one that is refused shows as a gap
		return true
	})
	go func() {
		for _, err := listener.Read(buffer); f.note(datagrams, err); _, err = listener.Read(buffer) {
			clear(buffer)
		}
	}()
}

func (f *Flows) repeat(send func() bool) {
	for f.node.T.Context().Err() == nil && !f.stopped.Load() && send() {
		time.Sleep(flowInterval())
	}
}

func (f *Flows) add(name string) *flow {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.all = append(f.all, &flow{name: name, arrived: time.Now()})
	return f.all[len(f.all)-1]
}

func (f *Flows) note(one *flow, err error) (goesOn bool) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if one.err = err; err == nil {
		one.longest, one.arrived = max(one.longest, time.Since(one.arrived)), time.Now()
	}
	return err == nil
}

// Await waits until every flow has carried something more, and fails the test if a connection has broken.
// It returns the longest gap since the last call, and whose that was.
func (f *Flows) Await(when string) (longest time.Duration, name string) {
	f.node.T.Helper()
	start := time.Now()
	for _, one := range f.all {
		var now flow
		f.node.Eventually(one.name+" flows "+when, func() bool {
			f.mutex.Lock()
			defer f.mutex.Unlock()
			if now = *one; now.arrived.After(start) {
				one.longest = 0
			}
			return now.arrived.After(start) || now.err != nil || now.denied
		})
		if now.err != nil {
			f.node.T.Fatalf("%s broke %s: %v", one.name, when, now.err)
		}
		if now.longest > longest {
			longest, name = now.longest, one.name
		}
	}
	return longest, name
}

// SendBursts sends datagrams that are never answered, so that policy judges each, as fast as they are taken.
func (p *Pod) SendBursts(server *Pod) (stop func() (sent, burstsWithLoss int)) {
	listener := server.ListenUDP(0)
	conn, err := p.Dial("udp", server.Addrs[0], listener.LocalAddr().(*net.UDPAddr).Port, Timeout)
	p.Node.Must(err)
	sent, buffer := 0, make([]byte, 1)
	stopSending := p.Repeat(func() (err error) {
		const burst = 100
		for i := 0; i < burst && err == nil; i, sent = i+1, sent+1 {
			_, err = conn.Write(buffer)
		}
		_ = listener.SetDeadline(time.Now().Add(5 * time.Second))
		for i := 0; i < burst && err == nil; i++ {
			_, err = listener.Read(buffer)
		}
		return err
	})
	return func() (int, int) {
		failures := stopSending()
		p.Node.Must(conn.Close())
		return sent, failures
	}
}
