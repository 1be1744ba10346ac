package pods

import (
	"bytes"
	"slices"
	"strconv"
	"time"

	"weave-cni/internal/agent/migrate"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/cniconf"
	"weave-cni/internal/hostexec"
	"weave-cni/internal/node"
	"weave-cni/netutil"
)

// oldADDTimeout is how long a new port of the old bridge is watched for its address and its record. No notification tells of either.
const oldADDTimeout = 10 * time.Second

// oldNetwork follows the pods of the network that the cluster moves from. Its methods can be called on nil.
type oldNetwork struct {
	bridge    string
	lookAgain func(delay time.Duration)
	names     map[int]cniconf.Cached
	firstSeen map[int]time.Time
}

func newOldNetwork(network string, lookAgain func(time.Duration)) *oldNetwork {
	if network == "" {
		return nil
	}
	return &oldNetwork{bridge: migrate.BridgeOf(network), lookAgain: lookAgain}
}

func (o *oldNetwork) describe(s *Snapshot, links []netutil.Link) {
	if o == nil {
		return
	}
	if i := slices.IndexFunc(links, func(l netutil.Link) bool { return l.Name == o.bridge }); i >= 0 {
		s.OldBridge = links[i].Index
	}
	var cache []cniconf.Cached
	s.OldNames = map[int]cniconf.Cached{}
	for addr, link := range s.OldPods() {
		record, known := o.names[link.Index]
		if !known && cache == nil {
			cache = cniconf.LoadCache(hostexec.Dir() + cniconf.CacheDir)
		}
		if i := slices.IndexFunc(cache, func(c cniconf.Cached) bool { return isRecordOf(c, link.Name, addr.String()) }); i >= 0 {
			record, known = cache[i], true
		}
		if known {
			s.OldNames[link.Index] = record
		}
	}
	o.names = s.OldNames
	o.watchNewPorts(s, links)
}

// isRecordOf needs both the address and the host veth: the runtime's records outlive a reboot.
func isRecordOf(c cniconf.Cached, veth, addr string) bool {
	const weaveNetIDLength = 7
	isWeaveNets := veth == node.HostVethPrefix+c.ContainerID[:min(len(c.ContainerID), weaveNetIDLength)]
	return bytes.Contains(c.Result, []byte(`"`+addr+`/`)) && (isWeaveNets || bytes.Contains(c.Result, []byte(strconv.Quote(veth))))
}

func (o *oldNetwork) watchNewPorts(s *Snapshot, links []netutil.Link) {
	firstSeen := map[int]time.Time{}
	for _, link := range links {
		_, known := s.OldNames[link.Index]
		if known || link.Kind != "veth" || link.Master == 0 || link.Master != s.OldBridge || link.Alias != "" {
			continue
		}
		if firstSeen[link.Index] = o.firstSeen[link.Index]; firstSeen[link.Index].IsZero() {
			firstSeen[link.Index] = time.Now()
		}
		if age := time.Since(firstSeen[link.Index]); age < oldADDTimeout {
			o.lookAgain(max(reconcile.Settle, age/2))
		}
	}
	o.firstSeen = firstSeen
}
