package plugin

import (
	"cmp"
	"encoding/json"
	"net/netip"
	"slices"
	"time"

	"github.com/containernetworking/cni/pkg/types"

	"weave-cni/internal/node/grant"
	"weave-cni/ipam"
)

const (
	annotationsCapability = "io.kubernetes.cri.pod-annotations"
	fixedSource           = "the annotation " + grant.FixedAnnotation
	// fixedTimeout is far longer than a claim takes, and shorter than the kubelet's wait before it tries again.
	fixedTimeout, fixedInterval = 5 * time.Second, 20 * time.Millisecond
)

// readFixed takes the Pod's annotations, which a runtime sends only if the configuration has the capability.
func (req *requested) readFixed(annotations field) (err error) {
	if !annotations.present() {
		return nil
	}
	var all map[string]string // a Pod may have more of them than an object of ours may have keys
	_ = json.Unmarshal(annotations.raw, &all)
	if req.fixed, err = grant.ParseFixed(all[grant.FixedAnnotation]); err != nil {
		return errorf(types.ErrInvalidNetworkConfig, "%s: %w", fixedSource, err)
	}
	for _, addr := range req.fixed {
		req.addAddr(addr.String(), fixedSource)
	}
	return nil
}

// useFixed narrows a pool to each fixed address, once the agent has claimed that for the Pod. No other ADD waits for the agent.
func (b *builtin) useFixed(req requested) error {
	if len(req.fixed) > 0 && b.grantErr != nil {
		return b.grantErr
	}
	for _, addr := range req.fixed {
		share, _ := b.shares.Find(addr)
		pool := slices.IndexFunc(b.request.Pools, func(p ipam.Pool) bool { return p[0].Subnet == share.Range() })
		if pool < 0 || !share.FixedRange.Contains(addr) {
			return errorf(types.ErrInvalidNetworkConfig, "%s: %s is outside WEAVE_FIXED_RANGE, which is %s; name an address in it",
				fixedSource, addr, describeFixedRanges(b.shares))
		}
		if err := b.awaitFixed(addr, req); err != nil {
			return err
		}
		b.request.Pools[pool] = ipam.Pool{{Subnet: share.Range(), First: addr, Last: addr, Gateway: share.Gateway.Addr()}}
	}
	return nil
}

func (b *builtin) awaitFixed(addr netip.Addr, req requested) error {
	for deadline := time.Now().Add(fixedTimeout); ; time.Sleep(fixedInterval) {
		shares, _ := grant.Load() // one that cannot be read grants nothing
		share, _ := shares.Find(addr)
		fixed := share.FindFixed(addr)
		switch {
		case fixed.Pod != "" && fixed.Pod == req.pod && cmp.Or(req.podUID, fixed.UID) == fixed.UID:
			b.shares = shares
			return nil
		case time.Now().Before(deadline):
		case fixed.Pod != "":
			return errorf(types.ErrTryAgainLater, "the fixed address %s is held by the Pod %s on this node", addr, fixed.Pod)
		case fixed.Holder != "":
			return errorf(types.ErrTryAgainLater, "the fixed address %s is held by %s", addr, fixed.Holder)
		default:
			return errorf(types.ErrTryAgainLater, "this node's agent, its weave-net pod, has not claimed the fixed address %s in %v; "+
				"it must be running, and reach the API", addr, fixedTimeout)
		}
	}
}

func describeFixedRanges(shares grant.Grant) (text string) {
	for _, share := range shares {
		if share.FixedRange.IsValid() {
			text += "," + share.FixedRange.String()
		}
	}
	if text == "" {
		return "not set"
	}
	return text[1:]
}
