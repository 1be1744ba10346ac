package nft

import (
	"encoding/binary"
	"errors"
	"maps"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// audit remembers the generation of the whole ruleset at which each part of ours was last seen intact.
type audit struct {
	rules, elements string
	elementsDue     time.Time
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
	var generation string
	err := k.query(unix.NFT_MSG_GETGEN, 0, 0, func(attrs []byte) { generation = string(attribute(attrs, unix.NFTA_GEN_ID)) })
	for _, t := range k.applied {
		if err != nil || (generation != k.audit.rules && !k.rulesIntact(t)) {
			return false
		}
	}
	k.audit.rules = generation
	// kube-proxy changes the generation all the time, and large sets are slow to list.
	if start := time.Now(); generation != k.audit.elements && start.After(k.audit.elementsDue) {
		for _, t := range k.applied {
			if !k.elementsIntact(t) {
				return false
			}
		}
		k.audit.elements, k.audit.elementsDue = generation, start.Add(50*time.Since(start))
	}
	return true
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
