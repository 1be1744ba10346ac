// Package encryption decides whether the node encrypts, keeps its key, and guards it against traffic in the clear.
// Its controllers start before the API has answered.
package encryption

import (
	"context"
	"errors"
	"net/netip"
	"reflect"
	"slices"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/migrate"
	"weave-cni/internal/agent/nft"
	"weave-cni/internal/agent/ranges"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/api"
	"weave-cni/internal/node"
	"weave-cni/netutil"
)

// Name is the name of the loop that publishes the decision.
const Name = "encryption"

// A Decision is what the node does about encryption. None is published while it has been encrypted and has no password,
// so the controllers that could fall back to the clear do not start.
type Decision struct {
	Mode string // required, optional or off
	// PrivateKey is zero if the node cannot encrypt. One that is off keeps its key while it has the password, for peers that require it.
	PrivateKey cluster.Key
}

// errNoPassword says why a node needs the password that it lacks.
func errNoPassword(c config.Encryption, r record) error {
	why := "this node has been encrypted, and now has no WEAVE_PASSWORD"
	if !r.isOn() {
		why = "encryption is " + c.Mode + ", but there is no WEAVE_PASSWORD"
	}
	return reconcile.Error{Reason: api.ReasonNoPassword, Err: errors.New(why + ", so the agent makes no path and repairs none; " +
		"put the password that the other nodes have in the Secret kube-system/weave-passwd, under the key weave-passwd, and delete " +
		"this pod; or set WEAVE_ENCRYPTION=off to send pods' traffic in the clear")}
}

type controller struct {
	config  config.Config
	host    *node.Node
	guard   *nft.Keeper
	verdict reconcile.Input[ranges.Verdict]
	out     *reconcile.Output[Decision]

	record  *record // nil until it has been read
	guarded nft.Table
}

// New returns the controller that publishes the decision, once the guard is in the kernel.
func New(c config.Config, host *node.Node, verdict reconcile.Input[ranges.Verdict], out *reconcile.Output[Decision]) *reconcile.Loop {
	e := &controller{config: c, host: host, guard: nft.NewKeeper(node.EncryptionTable, nft.Features{}), verdict: verdict, out: out}
	loop := &reconcile.Loop{Name: Name, Reason: api.ReasonNoEncryption, Interval: reconcile.Resync, Reconcile: e.reconcile}
	if c.Encryption.Mode != "" {
		loop.Interval = reconcile.Tick
	}
	return loop.Watch(0, verdict)
}

func (e *controller) reconcile(context.Context) error {
	stored, loadErr := load(node.EncryptionFile)
	if loadErr != nil && e.record == nil {
		if e.config.Encryption.IsOn() && !e.guard.Exists() {
			return errors.Join(loadErr, e.ensureGuard(e.config.Encryption.Mode, nil))
		}
		return loadErr
	}
	if e.record == nil {
		evidence, err := e.findEvidence(stored)
		if err != nil {
			return err
		}
		e.record = new(newRecord(e.config, stored, evidence))
	}
	if e.verdict.Load().Accepted() && !e.record.PrivateKey.IsZero() {
		e.record.Ranges = slices.Concat(e.config.Ranges, e.verdict.Value().Others)
	}
	var saveErr error
	if !reflect.DeepEqual(*e.record, stored) {
		saveErr = e.record.save(node.EncryptionFile)
	}
	decision, missing := decisionOf(e.config.Encryption, *e.record)
	guarded := guardedRanges(slices.Concat(e.config.AllRanges(), e.verdict.Value().Others), e.record.Ranges, e.isRouted)
	if err := e.ensureGuard(guardMode(e.config.Encryption, *e.record), guarded); err != nil {
		return err
	}
	switch {
	case missing:
		return errors.Join(errNoPassword(e.config.Encryption, *e.record), saveErr)
	case saveErr != nil && stored.PrivateKey != decision.PrivateKey && e.out.Load() == nil:
		return saveErr // with no record, a later agent that lacked the password would fall back to the clear
	}
	e.out.PublishIfChanged(&decision)
	if saveErr != nil {
		return reconcile.Error{Err: saveErr} // pods work all the same
	}
	return nil
}

// findEvidence looks for encryption that the file does not tell of, if that would decide anything.
func (e *controller) findEvidence(stored record) (bool, error) {
	if c := e.config.Encryption; len(c.Passwords) > 0 || c.Mode == api.EncryptionOff || stored.Mode != "" {
		return false, nil
	}
	if _, err := e.host.Link(node.EncryptedTunnel); err == nil || e.guard.Exists() {
		return true, nil
	}
	return migrate.WeaveNetEncrypted(e.host)
}

// ensureGuard leaves the kernel alone for the mode "".
func (e *controller) ensureGuard(mode string, ranges []netip.Prefix) error {
	switch {
	case mode == api.EncryptionOff && e.guard.Exists(): // at any time, since a host may load a firewall that it saved earlier
		return e.guard.Remove()
	case mode == api.EncryptionOff || mode == "":
		return nil
	}
	want := clearTextGuard(e.config, mode, ranges)
	if !e.guard.Damaged() && reflect.DeepEqual(want, e.guarded) {
		return nil
	}
	e.guarded = want
	return e.guard.Apply(want)
}

// newRecord returns what the file should hold.
func newRecord(c config.Config, stored record, evidence bool) record {
	if stored.Node != c.Node { // a cloned disk; the key must not be two nodes'
		stored.PrivateKey, stored.Ranges = cluster.Key{}, nil
	}
	switch {
	case len(c.Encryption.Passwords) > 0:
		stored.Mode = c.Encryption.Mode
		if stored.PrivateKey.IsZero() {
			stored.PrivateKey = newPrivateKey()
		}
	case stored.Mode == "" && !evidence:
		return record{}
	case stored.Mode == "":
		stored.Mode = api.EncryptionRequired
	case c.Encryption.Mode == api.EncryptionOff:
		stored.Mode = api.EncryptionOff
	}
	stored.Version, stored.Node = formatVersion, c.Node
	return stored
}

func decisionOf(c config.Encryption, r record) (decision Decision, passwordMissing bool) {
	if len(c.Passwords) > 0 {
		return Decision{c.Mode, r.PrivateKey}, false
	}
	return Decision{Mode: api.EncryptionOff}, c.IsOn() || r.isOn()
}

// guardMode returns "" where no agent of ours has made a guard: one would stop the Weave Net that is still on the node.
func guardMode(c config.Encryption, r record) string {
	switch {
	case c.Mode == api.EncryptionOff && len(c.Passwords) > 0:
		return api.EncryptionOptional
	case c.Mode == api.EncryptionOff:
		return c.Mode
	case r.PrivateKey.IsZero():
		return ""
	}
	return r.Mode
}

// guardedRanges returns the ranges that an agent has accepted: to guard another might cut the node off from the API. One that is
// no longer configured counts for as long as the kernel routes it, since the new value may be a mistake.
func guardedRanges(configured, accepted []netip.Prefix, isRouted func(netip.Prefix) bool) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(accepted), func(r netip.Prefix) bool { return !slices.Contains(configured, r) && !isRouted(r) })
}

func (e *controller) isRouted(whole netip.Prefix) bool {
	routes, err := e.host.Routes(func(r netutil.Route) bool { return r.Protocol == node.RouteProtocol && r.Dst == whole })
	return len(routes) > 0 || err != nil
}
