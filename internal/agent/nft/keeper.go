package nft

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
)

const (
	// A batch is one message to the kernel, and all its replies are queued before the first is read.
	// The buffer sizes are only limits, and take no memory.
	socketBuffer = 1 << 29
	// The library waits for ever for the replies to a batch that failed.
	replyTimeout = 20 * time.Second
)

// A Keeper keeps the tables of one name, in the inet and bridge families. It is not safe for concurrent use.
type Keeper struct {
	name     string
	families []Family
	conn     *nftables.Conn
	socket   *netlink.Conn // conn's underlying socket
	applied  []Table
	handles  []string // of the applied tables; a table that another program has recreated has a new one
	inSync   bool     // the kernel has what applied says

	ruleAudit, elementAudit audit
	unaudited               []setName // what the audit of elements has yet to look at
}

// NewKeeper returns a keeper for the families that the kernel has. It connects to the kernel on first use.
func NewKeeper(name string, kernel Features) *Keeper {
	if kernel.Bridge {
		return &Keeper{name: name, families: []Family{Inet, Bridge}}
	}
	return &Keeper{name: name, families: []Family{Inet}}
}

// Apply makes the kernel's tables equal to these, in one transaction. It leaves out a table whose family the kernel lacks.
// The caller must not change them afterwards.
func (k *Keeper) Apply(tables ...Table) error {
	if k.inSync && len(k.applied)+len(tables) == 0 {
		return nil
	}
	asApplied := func(want Table) (Table, bool) { return find(k.applied, want.Family) }
	if k.inSync && len(tables) == 0 {
		// Deleting a table empties its verdict maps under the packets that are in its rules, which would then drop them.
		_ = k.commit(withoutRules(k.applied), asApplied) // the deletion follows either way
	}
	if k.inSync && k.preload(tables) != nil { // the next way tries again, and reports the error
		k.disconnect()
		k.inSync = false
	}
	// Each way is more thorough than the one before, and makes up for another program's change that fails it.
	var err error
	if k.inSync {
		err = k.commit(tables, asApplied)
	}
	if !k.inSync {
		err = k.commit(tables, k.read)
	}
	if !k.inSync {
		err = k.commit(tables, func(Table) (Table, bool) { return Table{}, false })
	}
	return err
}

// withoutRules returns copies of the tables whose base chains are empty.
func withoutRules(tables []Table) []Table {
	tables = slices.Clone(tables)
	for i := range tables {
		tables[i].Chains = maps.Clone(tables[i].Chains)
		for name, chain := range tables[i].Chains {
			if chain.Hook.number != nil {
				tables[i].Chains[name] = Chain{Hook: chain.Hook}
			}
		}
	}
	return tables
}

// commit edits each table whose contents are known, and replaces the others.
func (k *Keeper) commit(tables []Table, contents func(want Table) (have Table, known bool)) error {
	wasInSync := k.inSync
	k.inSync = false
	err := k.connect()
	if err != nil {
		return err
	}
	before := k.generation()
	for _, family := range k.families {
		b := &batch{Conn: k.conn, table: k.table(family)}
		_, had := find(k.applied, family)
		if want, wanted := find(tables, family); !wanted {
			if had || !wasInSync {
				b.replace(want, false)
			}
		} else if have, known := contents(want); known {
			b.edit(have, want)
		} else {
			b.replace(want, true)
		}
		err = errors.Join(err, b.err)
	}
	if err == nil {
		err = errors.Join(k.socket.SetDeadline(time.Now().Add(replyTimeout)), k.conn.Flush())
	}
	k.applied = slices.DeleteFunc(slices.Clone(tables), func(t Table) bool { return !slices.Contains(k.families, t.Family) })
	if err != nil {
		k.disconnect()
		return fmt.Errorf("set up the nftables table %s (the kernel needs nf_tables, with its inet family): %.500w", k.name, err)
	}
	k.inSync = true
	if !wasInSync || len(k.handles) != len(k.applied) {
		k.handles = k.readHandles()
	}
	k.skipOwnTransaction(before, !wasInSync)
	return nil
}

func (k *Keeper) table(family Family) *nftables.Table {
	return &nftables.Table{Name: k.name, Family: family}
}

func find(tables []Table, family Family) (Table, bool) {
	if i := slices.IndexFunc(tables, func(t Table) bool { return t.Family == family }); i >= 0 {
		return tables[i], true
	}
	return Table{}, false
}

func (k *Keeper) connect() (err error) {
	if k.conn == nil {
		k.conn, err = nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(c *netlink.Conn) error {
			k.socket = c
			// As root, these go past the net.core.rmem_max and wmem_max sysctls.
			return errors.Join(c.SetReadBuffer(socketBuffer), c.SetWriteBuffer(socketBuffer), c.SetOption(netlink.CapAcknowledge, true))
		}))
	}
	if err == nil {
		err = k.socket.SetDeadline(time.Now().Add(replyTimeout))
	}
	if err != nil {
		return fmt.Errorf("connect to nftables: %w", err)
	}
	return nil
}

// disconnect drops any replies that have not been read.
func (k *Keeper) disconnect() {
	if k.conn != nil {
		_ = k.conn.CloseLasting()
		k.conn = nil
	}
}

// Exists reports whether the kernel has the inet table, which may be an earlier agent's.
func (k *Keeper) Exists() bool {
	if k.connect() != nil {
		return false
	}
	_, err := k.conn.ListTableOfFamily(k.name, Inet)
	return err == nil
}

// Remove deletes the tables, even if it is another program that has loaded them.
func (k *Keeper) Remove() error {
	k.inSync = false
	return k.Apply()
}

// Elements returns the keys that the kernel has in a set, which may be an earlier agent's.
func (k *Keeper) Elements(family Family, name string) (keys []string, found bool, err error) {
	if err := k.connect(); err != nil {
		return nil, false, err
	}
	keys, err = k.readKeys(family, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, false, nil
	}
	return keys, err == nil, err
}

// Counted returns how many packets have passed the counters of a chain in the inet table. A missing chain has seen none.
func (k *Keeper) Counted(chain string) (packets uint64) { return k.CountedIn(Inet, chain) }

// CountedIn is Counted for the table of any family.
func (k *Keeper) CountedIn(family Family, chain string) (packets uint64) {
	if k.connect() != nil {
		return 0
	}
	table := k.table(family)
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
