//go:build e2e

package harness

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mdlayher/packet"
	"golang.org/x/sys/unix"
)

// Marker is in every packet of a [Flows], and of whatever else must not be read on the wire.
const Marker = "weave-cni plaintext marker"

const caughtUp = "the capture is at "

// A Wire is a capture of all that passes the switch.
type Wire struct {
	switchHost *Pod
	conn       *packet.Conn

	mutex   sync.Mutex
	readers map[string]bool
	frames  int
	last    string // the last of the datagrams by which Clear sees that the capture has caught up
}

// Capture captures on the cluster's switch.
func (c *Cluster) Capture() *Wire { return c.TheSwitch().Capture() }

// Capture runs on a switch until the test ends. It leaves out the outside's own connections to the port NodePort.
func (p *Pod) Capture() *Wire {
	w := &Wire{switchHost: p, readers: map[string]bool{}}
	var err error
	p.Do(func() { w.conn, err = packet.Listen(&net.Interface{}, packet.Raw, unix.ETH_P_ALL, nil) })
	p.Node.Must(err)
	if raw, err := w.conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 64<<20) }) // Clear checks
	}
	p.Node.T.Cleanup(func() { _ = w.conn.Close() })
	go w.read()
	return w
}

func (w *Wire) read() {
	frame := make([]byte, 1<<16)
	for {
		n, _, err := w.conn.ReadFrom(frame)
		if err != nil && !errors.Is(err, unix.ENETDOWN) {
			return
		}
		w.mutex.Lock()
		if _, stamp, found := bytes.Cut(frame[:n], []byte(caughtUp)); found {
			w.last = string(stamp)
		} else if w.frames++; bytes.Contains(frame[:n], []byte(Marker)) {
			w.readers[describeFrame(frame[:n])] = true
		}
		w.mutex.Unlock()
	}
}

// describeFrame names the two nodes, by their MACs, and whether the frame is VXLAN's. It returns "" for a NodePort's client.
func describeFrame(frame []byte) string {
	const ethernet = 14
	ip := frame[ethernet:]
	protocol, addrs, transport := ip[6], ip[8:40], ip[40:]
	if ip[0]>>4 == 4 {
		protocol, addrs, transport = ip[9], ip[12:20], ip[20:]
	}
	source, destination := binary.BigEndian.Uint16(transport), binary.BigEndian.Uint16(transport[2:])
	if protocol == unix.IPPROTO_TCP && (source == NodePort || destination == NodePort) {
		return ""
	}
	how := "direct"
	to, _ := netip.AddrFromSlice(addrs[len(addrs)/2:])
	if netip.MustParsePrefix("172.30.0.0/16").Contains(to) && protocol == unix.IPPROTO_UDP {
		how = "vxlan"
	}
	return fmt.Sprintf("%d-%d:%s", min(frame[5], frame[11]), max(frame[5], frame[11]), how)
}

// Clear returns between which nodes the marker could be read since the last call, as in "1-2:vxlan 1-3:direct".
// The switch is 254. It fails the test if the capture has seen no frame, or has missed one.
func (w *Wire) Clear() string {
	w.switchHost.Node.T.Helper()
	stamp := time.Now().String()
	w.switchHost.SendText(9, caughtUp+stamp, "127.0.0.1")
	w.switchHost.Node.Eventually("the capture has caught up", func() bool {
		w.mutex.Lock()
		defer w.mutex.Unlock()
		return w.last == stamp
	})
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if stats, err := w.conn.Stats(); err != nil || stats.Drops > 0 || w.frames == 0 {
		w.switchHost.Node.T.Fatalf("the capture has %d frames; its statistics are %+v, %v", w.frames, stats, err)
	}
	delete(w.readers, "")
	pairs := slices.Sorted(maps.Keys(w.readers))
	w.readers, w.frames = map[string]bool{}, 0
	return strings.Join(pairs, " ")
}

// WantSecret fails the test if the marker could be read since the last call.
func (w *Wire) WantSecret(when string) {
	w.switchHost.Node.T.Helper()
	Equal(w.switchHost.Node.T, "what could be read "+when, w.Clear(), "")
}
