package cluster

import (
	"encoding/base64"
	"fmt"
	"net/netip"
	"slices"

	"weave-cni/internal/api"
)

// A Key is a WireGuard key, or another value of that size. Its text is base64, as in wg(8).
type Key [32]byte

// IsZero reports whether there is no key.
func (k Key) IsZero() bool { return k == Key{} }

// MarshalText implements [encoding.TextMarshaler].
func (k Key) MarshalText() ([]byte, error) { return base64.StdEncoding.AppendEncode(nil, k[:]), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (k *Key) UnmarshalText(text []byte) error {
	decoded, err := base64.StdEncoding.AppendDecode(nil, text)
	if err != nil || len(decoded) != len(k) {
		return fmt.Errorf("a key must be %d bytes in base64", len(k))
	}
	*k = Key(decoded)
	return nil
}

// Encryption is what a node that has a key tells the others. Its methods can be called on nil.
type Encryption struct {
	Mode      string `json:"mode"` // WEAVE_ENCRYPTION
	PublicKey Key    `json:"publicKey"`
	// Proofs tie the key to the node's name and to each of its passwords, the current one first.
	Proofs  []Key          `json:"proofs"`
	Trusted []netip.Prefix `json:"trustedSubnets,omitempty"`
}

// Trusts reports whether both addresses are in the node's trusted subnets.
func (e *Encryption) Trusts(a, b netip.Addr) bool {
	has := func(addr netip.Addr) bool {
		return slices.ContainsFunc(e.Trusted, func(subnet netip.Prefix) bool { return subnet.Contains(addr) })
	}
	return e != nil && has(a) && has(b)
}

// Requires reports whether the node refuses pods' traffic in the clear between two addresses.
// A mode that this release does not know counts as required.
func (e *Encryption) Requires(a, b netip.Addr) bool {
	return e.IsOn() && e.Mode != api.EncryptionOptional && !e.Trusts(a, b)
}

// IsOn is false too for a node that keeps its key only for the peers that require it.
func (e *Encryption) IsOn() bool { return e != nil && e.Mode != api.EncryptionOff }
