package policy

import (
	"iter"
	"net/netip"
	"slices"

	"weave-cni/internal/agent/cluster"
)

// listers are the Pods that list each address. Nearly every address has one, and there may be 150,000, so each byte counts.
type listers struct {
	ipv4    map[[4]byte]*cluster.Pod
	ipv6    map[[16]byte]*cluster.Pod
	further map[netip.Addr][]*cluster.Pod
}

func newListers() listers {
	return listers{map[[4]byte]*cluster.Pod{}, map[[16]byte]*cluster.Pod{}, map[netip.Addr][]*cluster.Pod{}}
}

func (l listers) first(addr netip.Addr) *cluster.Pod {
	if addr.Is4() {
		return l.ipv4[addr.As4()]
	}
	return l.ipv6[addr.As16()]
}

func (l listers) of(addr netip.Addr) iter.Seq[*cluster.Pod] {
	return func(yield func(*cluster.Pod) bool) {
		if first := l.first(addr); first != nil && yield(first) {
			slices.Values(l.further[addr])(yield)
		}
	}
}

func (l listers) set(addr netip.Addr, pod *cluster.Pod, lists bool) {
	all := slices.DeleteFunc(slices.Collect(l.of(addr)), func(other *cluster.Pod) bool { return other == pod })
	if lists {
		all = append(all, pod)
	}
	if addr.Is4() {
		setFirst(l.ipv4, addr.As4(), all)
	} else {
		setFirst(l.ipv6, addr.As16(), all)
	}
	if len(all) > 1 {
		l.further[addr] = all[1:]
	} else {
		delete(l.further, addr)
	}
}

func setFirst[K comparable](firsts map[K]*cluster.Pod, key K, all []*cluster.Pod) {
	if len(all) == 0 {
		delete(firsts, key)
	} else {
		firsts[key] = all[0]
	}
}

// podLists have the Pods of each node, or of each namespace, in no order.
type podLists map[string][]*cluster.Pod

func (l podLists) set(name string, pod *cluster.Pod, present bool) {
	pods := l[name]
	if present {
		l[name] = append(pods, pod)
	} else if i, last := slices.Index(pods, pod), len(pods)-1; i >= 0 && last == 0 {
		delete(l, name)
	} else if i >= 0 {
		pods[i], pods[last] = pods[last], nil
		l[name] = pods[:last]
	}
}
