package nft

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"
)

// trialTable exists only inside the transaction that tries a feature.
const trialTable = "weave-trial"

// Features are the optional parts of nf_tables that a kernel has.
type Features struct {
	Bridge  bool // the bridge family
	NoTrack bool
	Reset   bool
	Origin  bool // FromHost and the labels
	Snoop   bool // the bridge family, with Tap and Under
}

// DetectFeatures tries each feature, and leaves the ruleset as it was.
func DetectFeatures() Features {
	return Features{
		Bridge:  kernelTakes(Bridge, Chain{Hook: Prerouting(0)}),
		NoTrack: kernelTakes(Inet, Chain{Rules: []Rule{{NoTrack}}}),
		Reset:   kernelTakes(Inet, Chain{Rules: []Rule{{IsTCP, Reset}}}),
		Origin:  kernelTakes(Inet, Chain{Rules: []Rule{{FromHost, HasLabel, SetLabel}}}),
		Snoop:   kernelTakes(Bridge, Chain{Hook: Forward(0), Rules: []Rule{{Under(PacketRate(1)), Tap}}}),
	}
}

// kernelTakes counts only a clear refusal against a feature, since doing without one may weaken a guard.
func kernelTakes(family Family, chain Chain) bool {
	k := &Keeper{name: trialTable}
	if k.connect() != nil {
		return true
	}
	defer func() { _ = k.conn.CloseLasting() }()
	trial := NewTable(family)
	trial.Chains["trial"] = chain
	b := &batch{Conn: k.conn, table: k.table(family)}
	b.replace(trial, true)
	b.DelTable(b.table)
	err := k.conn.Flush()
	refusals := []error{unix.EOPNOTSUPP, unix.EAFNOSUPPORT, unix.ENOENT, unix.EPERM}
	return !slices.ContainsFunc(refusals, func(refusal error) bool { return errors.Is(err, refusal) })
}
