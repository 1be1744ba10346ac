package agent

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/nft"
	"weave-cni/internal/agent/policy"
)

const (
	linesPerSecond, burstOfLines = 5, 20
	// mostSeries bounds the metric: a port scan would otherwise make one for each port.
	mostSeries = 100
	otherLabel = "other"
)

type denialLabels struct{ protocol, port string }

// denials counts and logs the packets that policy drops. It is safe for concurrent use.
type denials struct {
	mutex  sync.Mutex
	counts map[denialLabels]uint64

	// For the policy's task alone:
	unreported [2]uint64 // the kernel's counters when last read
	read       time.Time
}

func (d *denials) add(labels denialLabels, count uint64) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.counts == nil {
		d.counts = map[denialLabels]uint64{}
	}
	if d.counts[labels] == 0 && len(d.counts) >= mostSeries {
		labels.port = otherLabel
	}
	d.counts[labels] += count
}

func (d *denials) snapshot() map[denialLabels]uint64 {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	counts := map[denialLabels]uint64{{otherLabel, otherLabel}: 0} // so that the metric is always there
	maps.Copy(counts, d.counts)
	return counts
}

// countUnreported adds the packets that came too fast for the kernel to report each.
func (d *denials) countUnreported(tables *nft.Keeper) {
	if time.Since(d.read) < tick/2 {
		return
	}
	for _, direction := range []cluster.Direction{cluster.Ingress, cluster.Egress} {
		now, last := tables.Counted(policy.DeniedChain(direction)), d.unreported[direction]
		if now < last { // the table is a new one
			last = 0
		}
		if d.unreported[direction] = now; now > last && !d.read.IsZero() {
			d.add(denialLabels{otherLabel, otherLabel}, now-last)
		}
	}
	d.read = time.Now()
}

// follow never returns. The words in its log are those that Weave Net's users search for.
func (d *denials) follow(world *atomic.Pointer[policy.World]) {
	limit, skipped := rate.NewLimiter(linesPerSecond, burstOfLines), 0
	report := func(direction string, packet []byte) {
		from, to, labels := parseDenied(packet)
		if d.add(labels, 1); !limit.Allow() {
			skipped++
			return
		}
		name := func(end netip.AddrPort) string { return cmp.Or(world.Load().Name(end.Addr()), "-") }
		slog.Warn(fmt.Sprintf("%s connection from %s to %s blocked by Weave NPC", strings.ToUpper(labels.protocol), from, to),
			"direction", direction, "from", name(from), "to", name(to), "unlogged", skipped)
		skipped = 0
	}
	for ; ; time.Sleep(time.Minute) {
		slog.Warn("denied connections are not logged or counted", "error", nft.Listen(report))
	}
}

// parseDenied takes whatever a pod can send.
func parseDenied(packet []byte) (from, to netip.AddrPort, labels denialLabels) {
	var source, destination netip.Addr
	var protocol byte
	var rest []byte
	switch {
	case len(packet) >= 20 && packet[0]>>4 == 4:
		source, destination = netip.AddrFrom4([4]byte(packet[12:])), netip.AddrFrom4([4]byte(packet[16:]))
		protocol, rest = packet[9], packet[min(len(packet), int(packet[0]&0xf)*4):]
	case len(packet) >= 40:
		source, destination = netip.AddrFrom16([16]byte(packet[8:])), netip.AddrFrom16([16]byte(packet[24:]))
		protocol, rest = packet[6], packet[40:]
	}
	var ports [2]uint16
	labels = denialLabels{otherLabel, otherLabel}
	for name, number := range cluster.Protocols {
		if protocol == byte(number) && len(rest) >= 4 {
			ports = [...]uint16{binary.BigEndian.Uint16(rest), binary.BigEndian.Uint16(rest[2:])}
			labels = denialLabels{strings.ToLower(name), strconv.Itoa(int(ports[1]))}
		}
	}
	if protocol == unix.IPPROTO_ICMP || protocol == unix.IPPROTO_ICMPV6 {
		labels.protocol = "icmp"
	}
	return netip.AddrPortFrom(source, ports[0]), netip.AddrPortFrom(destination, ports[1]), labels
}
