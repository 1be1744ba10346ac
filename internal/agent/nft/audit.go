package nft

import (
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// A review is one part of the search for damage. kube-proxy changes the ruleset's generation
// all the time, and a large table is slow to list, so each waits many times as long as it took.
type review struct {
	generation uint32 // at which it last found nothing
	due        time.Time
}

func (r *review) finds(generation uint32, longestPause time.Duration, damage func() bool) bool {
	start := time.Now()
	if (generation == r.generation && generation != 0) || start.Before(r.due) {
		return false
	}
	found := damage()
	*r = review{generation, start.Add(min(50*time.Since(start), longestPause))}
	return found
}

// Damaged reports whether someone has changed the tables, in which case the next Apply makes them anew.
// While nobody changes any table it costs one request.
func (k *Keeper) Damaged() bool {
	if k.known && (k.connect() != nil || !k.intact()) {
		k.known = false
	}
	return !k.known
}

func (k *Keeper) intact() bool {
	if len(k.applied) == 0 {
		return true
	}
	generation := k.generation()
	inAny := func(intact func(Table) bool) func() bool {
		return func() bool { return slices.ContainsFunc(k.applied, func(t Table) bool { return !intact(t) }) }
	}
	return !k.rules.finds(generation, 2*time.Second, inAny(k.rulesIntact)) && !k.elements.finds(generation, time.Minute, inAny(k.elementsIntact))
}

// generation counts the transactions on all tables. It is 0 if it cannot be read.
func (k *Keeper) generation() (generation uint32) {
	_ = k.query(unix.NFT_MSG_GETGEN, 0, 0, func(attrs []byte) {
		if id := attribute(attrs, unix.NFTA_GEN_ID); len(id) == 4 {
			generation = binary.BigEndian.Uint32(id)
		}
	})
	return generation
}

// discountOwn spares the reviews a transaction of ours, if it was the only one since before.
func (k *Keeper) discountOwn(before uint32, anew bool) {
	if after := k.generation(); after == before+1 {
		for _, r := range []*review{&k.rules, &k.elements} {
			if anew || r.generation == before {
				r.generation = after
			}
		}
	}
}

// rulesIntact compares numbers: the kernel does not give back a rule as it was sent.
// An error, such as a listing that another's change has interrupted, is no verdict until it repeats.
func (k *Keeper) rulesIntact(t Table) bool {
	want := map[string]int{}
	for name, chain := range t.Chains {
		if len(chain.Rules) > 0 {
			want[name] = len(chain.Rules)
		}
	}
	return twice(func() bool {
		have, dormant := map[string]int{}, false
		return errors.Join(
			k.query(unix.NFT_MSG_GETTABLE, 0, t.Family, func(attrs []byte) {
				flags := attribute(attrs, unix.NFTA_TABLE_FLAGS)
				dormant = len(flags) == 4 && binary.BigEndian.Uint32(flags)&unix.NFT_TABLE_F_DORMANT != 0
			}, k.name),
			k.query(unix.NFT_MSG_GETRULE, netlink.Dump, t.Family, func(attrs []byte) {
				have[unix.ByteSliceToString(attribute(attrs, unix.NFTA_RULE_CHAIN))]++
			}, k.name),
		) == nil && !dormant && maps.Equal(have, want)
	})
}

func (k *Keeper) elementsIntact(t Table) bool {
	for name, set := range t.Sets {
		if !twice(func() bool {
			count := 0
			return k.eachElement(t.Family, name, func([]byte) { count++ }) == nil && count == len(set.Elements)
		}) {
			return false
		}
	}
	return true
}

func twice(holds func() bool) bool {
	if holds() {
		return true
	}
	return holds()
}

func (k *Keeper) eachElement(family nftables.TableFamily, set string, visit func([]byte)) error {
	return k.query(unix.NFT_MSG_GETSETELEM, netlink.Dump, family, func(attrs []byte) {
		list, err := netlink.NewAttributeDecoder(attribute(attrs, unix.NFTA_SET_ELEM_LIST_ELEMENTS))
		for err == nil && list.Next() {
			visit(list.Bytes())
		}
	}, k.name, set)
}

// query names its subject by the first attributes, which for all these requests are the table and then the object.
func (k *Keeper) query(kind int, flags netlink.HeaderFlags, family nftables.TableFamily, visit func(attrs []byte), names ...string) error {
	encoder := netlink.NewAttributeEncoder()
	for i, name := range names {
		encoder.String(uint16(i+1), name)
	}
	attrs, err := encoder.Encode()
	if err != nil {
		return err
	}
	replies, err := k.socket.Execute(netlink.Message{
		Header: netlink.Header{Type: netlink.HeaderType(unix.NFNL_SUBSYS_NFTABLES<<8 | kind), Flags: netlink.Request | flags},
		Data:   append([]byte{byte(family), unix.NFNETLINK_V0, 0, 0}, attrs...),
	})
	for _, reply := range replies {
		if len(reply.Data) > headerSize {
			visit(reply.Data[headerSize:])
		}
	}
	return err
}

// headerSize is that of struct nfgenmsg.
const headerSize = 4

// attribute returns the value of the first attribute of a kind, or nil.
func attribute(data []byte, kind uint16) []byte {
	attrs, err := netlink.NewAttributeDecoder(data)
	for err == nil && attrs.Next() {
		if attrs.Type() == kind {
			return attrs.Bytes()
		}
	}
	return nil
}
