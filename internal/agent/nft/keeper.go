package nft

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const (
	// A batch is one message to the kernel, and all its replies are queued before the first is read.
	// These are limits, and take no memory.
	socketBuffer = 1 << 29
	// The library waits for ever for the replies to a batch that failed.
	replyPatience = 20 * time.Second
)

// A Keeper keeps the tables of one name, in the inet and bridge families. It is not safe for concurrent use.
type Keeper struct {
	name    string
	conn    *nftables.Conn
	socket  *netlink.Conn // under conn
	applied []Table
	known   bool // applied is what the kernel has

	rules, elements review
}

// NewKeeper touches nothing until it is asked to.
func NewKeeper(name string) *Keeper { return &Keeper{name: name} }

// Apply makes the kernel's tables these, in one transaction. The caller must not change them afterwards.
func (k *Keeper) Apply(tables ...Table) error {
	if k.known && len(k.applied)+len(tables) == 0 {
		return nil
	}
	if err := k.connect(); err != nil {
		return err
	}
	var err error
	before, anew := k.generation(), !k.known
	for _, family := range []nftables.TableFamily{Inet, Bridge} {
		have, had := find(k.applied, family)
		want, wanted := find(tables, family)
		b := &batch{Conn: k.conn, table: &nftables.Table{Name: k.name, Family: family}}
		if k.known && had == wanted {
			b.edit(have, want)
		} else {
			b.replace(want, wanted)
		}
		err = errors.Join(err, b.err)
	}
	if err == nil {
		err = errors.Join(k.socket.SetDeadline(time.Now().Add(replyPatience)), k.conn.Flush())
	}
	if k.applied, k.known = tables, err == nil; err != nil {
		k.disconnect()
		return fmt.Errorf("set up the nftables table %s (the kernel needs nf_tables, with its inet and bridge families): %.500w", k.name, err)
	}
	k.discountOwn(before, anew)
	return nil
}

func find(tables []Table, family nftables.TableFamily) (Table, bool) {
	if i := slices.IndexFunc(tables, func(t Table) bool { return t.Family == family }); i >= 0 {
		return tables[i], true
	}
	return Table{}, false
}

func (k *Keeper) connect() (err error) {
	if k.conn == nil {
		k.conn, err = nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(c *netlink.Conn) error {
			k.socket = c
			// Both try the forced form first.
			return errors.Join(c.SetReadBuffer(socketBuffer), c.SetWriteBuffer(socketBuffer), c.SetOption(netlink.CapAcknowledge, true))
		}))
	}
	if err == nil {
		err = k.socket.SetDeadline(time.Now().Add(replyPatience))
	}
	if err != nil {
		return fmt.Errorf("connect to nftables: %w", err)
	}
	return nil
}

// disconnect also drops any replies that have not been read.
func (k *Keeper) disconnect() {
	_ = k.conn.CloseLasting()
	k.conn = nil
}

// Elements returns the keys that the kernel has in a set, which may be an earlier agent's. For a missing set the error is ENOENT.
func (k *Keeper) Elements(family nftables.TableFamily, set string) (keys []string, err error) {
	if err := k.connect(); err != nil {
		return nil, err
	}
	err = k.eachElement(family, set, func(element []byte) {
		keys = append(keys, string(attribute(attribute(element, unix.NFTA_SET_ELEM_KEY), unix.NFTA_DATA_VALUE)))
	})
	return keys, err
}

// Counted returns how many packets have passed the counters of a chain in the inet table. A missing chain has seen none.
func (k *Keeper) Counted(chain string) (packets uint64) {
	if k.connect() != nil {
		return 0
	}
	table := &nftables.Table{Name: k.name, Family: Inet}
	rules, _ := k.conn.GetRules(table, &nftables.Chain{Table: table, Name: chain})
	for _, rule := range rules {
		for _, e := range rule.Exprs {
			if counter, ok := e.(*expr.Counter); ok {
				packets += counter.Packets
			}
		}
	}
	return packets
}
