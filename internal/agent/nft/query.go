package nft

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// These are the queries that the library lacks, or for which it would decode far more than is wanted.

// request returns a message about one of our tables, whose name is the first attribute of each kind.
func (k *Keeper) request(kind netlink.HeaderType, flags netlink.HeaderFlags, family Family, more encoding) (netlink.Message, error) {
	encoder := netlink.NewAttributeEncoder()
	encoder.String(unix.NFTA_TABLE_NAME, k.name)
	if more != nil {
		more(encoder)
	}
	attrs, err := encoder.Encode()
	return netlink.Message{
		Header: netlink.Header{Type: unix.NFNL_SUBSYS_NFTABLES<<8 | kind, Flags: netlink.Request | flags},
		Data:   append([]byte{byte(family), headerSize - 1: 0}, attrs...),
	}, err
}

// An encoding adds attributes.
type encoding func(*netlink.AttributeEncoder)

func (k *Keeper) query(kind netlink.HeaderType, flags netlink.HeaderFlags, family Family, more encoding) ([]netlink.Message, error) {
	message, err := k.request(kind, flags, family, more)
	if err != nil {
		return nil, err
	}
	return k.socket.Execute(message)
}

// ask returns one attribute of the kernel's answer, or nil.
func (k *Keeper) ask(kind netlink.HeaderType, family Family, wanted uint16) []byte {
	replies, _ := k.query(kind, 0, family, nil)
	if len(replies) == 0 {
		return nil
	}
	return attribute(replies[0], wanted)
}

// generation counts the transactions on all tables, or is 0 if it cannot be read.
func (k *Keeper) generation() uint32 {
	if id := k.ask(unix.NFT_MSG_GETGEN, unix.NFPROTO_UNSPEC, unix.NFTA_GEN_ID); len(id) == 4 {
		return binary.BigEndian.Uint32(id)
	}
	return 0
}

// readHandles returns those of the applied tables.
func (k *Keeper) readHandles() (handles []string) {
	const tableHandle = 4 // NFTA_TABLE_HANDLE
	for _, t := range k.applied {
		handles = append(handles, string(k.ask(unix.NFT_MSG_GETTABLE, t.Family, tableHandle)))
	}
	return handles
}

// countRules returns the number in each chain that has any.
func (k *Keeper) countRules(family Family) (map[string]int, error) {
	replies, err := k.query(unix.NFT_MSG_GETRULE, netlink.Dump, family, nil)
	counts := map[string]int{}
	for _, rule := range replies {
		counts[unix.ByteSliceToString(attribute(rule, unix.NFTA_RULE_CHAIN))]++
	}
	return counts, err
}

// readKeys returns those of a set's elements. The error wraps [io/fs.ErrNotExist] if there is no such set.
func (k *Keeper) readKeys(family Family, set string) (keys []string, err error) {
	replies, err := k.query(unix.NFT_MSG_GETSETELEM, netlink.Dump, family, func(e *netlink.AttributeEncoder) {
		e.String(unix.NFTA_SET_ELEM_LIST_SET, set)
	})
	for _, reply := range replies {
		for _, element := range attributes(attribute(reply, unix.NFTA_SET_ELEM_LIST_ELEMENTS)) {
			keys = append(keys, string(nested(nested(element, unix.NFTA_SET_ELEM_KEY), unix.NFTA_DATA_VALUE)))
		}
	}
	if err != nil {
		return nil, fmt.Errorf("read the nftables set %s: %w", set, err)
	}
	return keys, nil
}

// hasKey is true as well if the kernel cannot look one up.
func (k *Keeper) hasKey(family Family, set, key string) bool {
	_, err := k.query(unix.NFT_MSG_GETSETELEM, 0, family, func(e *netlink.AttributeEncoder) {
		e.String(unix.NFTA_SET_ELEM_LIST_SET, set)
		e.Bytes(unix.NFTA_SET_ELEM_LIST_ELEMENTS|netlink.Nested, appendElement(nil, key, false))
	})
	return !errors.Is(err, unix.ENOENT)
}

// headerSize is that of struct nfgenmsg, which starts every netfilter message.
const headerSize = 4

// attribute returns the value of a message's first attribute of a kind, or nil.
func attribute(m netlink.Message, kind uint16) []byte {
	return nested(m.Data[min(headerSize, len(m.Data)):], kind)
}

func nested(data []byte, wanted uint16) []byte {
	for kind, value := range attributes(data) {
		if kind == wanted {
			return value
		}
	}
	return nil
}

func attributes(data []byte) iter.Seq2[uint16, []byte] {
	return func(yield func(uint16, []byte) bool) {
		decoder, err := netlink.NewAttributeDecoder(data)
		for err == nil && decoder.Next() {
			if !yield(decoder.Type(), decoder.Bytes()) {
				return
			}
		}
	}
}
