package nft

import (
	"encoding/binary"
	"errors"
	"maps"
	"slices"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// preloadFrom is the size from which a new set is filled here. The library would make far more garbage.
const preloadFrom = 4096

// preload creates and fills the large sets that are new, which no rule uses yet, and counts them as applied.
func (k *Keeper) preload(tables []Table) error {
	for i, have := range k.applied {
		want, _ := find(tables, have.Family)
		for name, set := range want.Sets {
			if _, had := have.Sets[name]; had || set.Verdicts != nil || set.Elements.Len() < preloadFrom {
				continue
			}
			if err := k.connect(); err != nil {
				return err
			}
			b := &batch{Conn: k.conn, table: k.table(have.Family)}
			if err := errors.Join(k.conn.AddSet(b.set(name, set), nil), k.conn.Flush()); err != nil {
				return err
			}
			if err := k.fill(have.Family, name, set); err != nil {
				return err
			}
			k.applied[i].Sets = maps.Clone(k.applied[i].Sets)
			k.applied[i].Sets[name] = set
		}
	}
	return nil
}

// fill adds the elements in one transaction.
func (k *Keeper) fill(family Family, name string, set Set) error {
	const perMessage = 512 // an attribute has at most 64 KiB
	frame := func(kind netlink.HeaderType) netlink.Message {
		return netlink.Message{Header: netlink.Header{Type: kind, Flags: netlink.Request}, Data: []byte{0, 0, 0, unix.NFNL_SUBSYS_NFTABLES}}
	}
	messages := []netlink.Message{frame(unix.NFNL_MSG_BATCH_BEGIN)}
	var list []byte
	for keys := range slices.Chunk(slices.AppendSeq(make([]string, 0, set.Elements.Len()), set.Elements.All()), perMessage) {
		list = list[:0]
		for _, key := range keys {
			for i, bound := range set.bounds(key) {
				list = appendElement(list, bound, i == 1)
			}
		}
		message, err := k.request(unix.NFT_MSG_NEWSETELEM, netlink.Create|netlink.Acknowledge, family, func(e *netlink.AttributeEncoder) {
			e.String(unix.NFTA_SET_ELEM_LIST_SET, name)
			e.Bytes(unix.NFTA_SET_ELEM_LIST_ELEMENTS|netlink.Nested, list)
		})
		if err != nil {
			return err
		}
		messages = append(messages, message)
	}
	_, err := k.socket.SendMessages(append(messages, frame(unix.NFNL_MSG_BATCH_END)))
	for pending := len(messages) - 1; err == nil && pending > 0; {
		var acknowledgements []netlink.Message
		acknowledgements, err = k.socket.Receive()
		pending -= len(acknowledgements)
	}
	return err
}

// appendElement appends one entry of a list of elements.
func appendElement(list []byte, key string, endsInterval bool) []byte {
	const header = unix.SizeofNlAttr
	start := func(kind uint16, size int) {
		list = binary.NativeEndian.AppendUint16(binary.NativeEndian.AppendUint16(list, uint16(header+size)), kind)
	}
	padding := -len(key) & 3
	keySize := 2*header + len(key) + padding
	if endsInterval {
		start(unix.NFTA_LIST_ELEM|netlink.Nested, keySize+header+4)
		start(unix.NFTA_SET_ELEM_FLAGS, 4)
		list = binary.BigEndian.AppendUint32(list, unix.NFT_SET_ELEM_INTERVAL_END)
	} else {
		start(unix.NFTA_LIST_ELEM|netlink.Nested, keySize)
	}
	start(unix.NFTA_SET_ELEM_KEY|netlink.Nested, keySize-header)
	start(unix.NFTA_DATA_VALUE, len(key))
	return append(append(list, key...), "\x00\x00\x00"[:padding]...)
}
