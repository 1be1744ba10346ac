// Package keys turns a password into what WireGuard needs. It is pure, and all releases must get the same results.
package keys

import (
	"bytes"
	"crypto/ecdh"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"slices"

	"golang.org/x/crypto/argon2"

	"weave-cni/internal/agent/cluster"
)

// These are the second of the choices that RFC 9106 recommends: the first takes 2 GiB.
const (
	argonPasses    = 3
	argonKibibytes = 64 << 10
	argonLanes     = 4
)

// A Password is what is kept of one: its Argon2id, from which all else is derived.
type Password struct{ stretched cluster.Key }

// Stretch takes 64 MiB, and a fraction of a second. The salt keeps a guess at one cluster's password from serving for another's.
func Stretch(password, clusterID string) Password {
	salt := []byte("weave-cni/1 " + clusterID)
	return Password{cluster.Key(argon2.IDKey([]byte(password), salt, argonPasses, argonKibibytes, argonLanes, sha256.Size))}
}

// derive takes keys before the name, so that no two sets of arguments run together to the same text.
func (p Password) derive(purpose string, a, b []byte) cluster.Key {
	key, _ := hkdf.Expand(sha256.New, p.stretched[:], purpose+" "+string(a)+string(b), sha256.Size) // it fails only for a huge size
	return cluster.Key(key)
}

func (p Password) proof(node string, public cluster.Key) cluster.Key {
	return p.derive("proof", public[:], []byte(node))
}

func (p Password) preshared(a, b cluster.Key) cluster.Key {
	if bytes.Compare(a[:], b[:]) > 0 {
		a, b = b, a
	}
	return p.derive("preshared", a[:], b[:])
}

// An Identity is one node's key and passwords.
type Identity struct {
	Node      string
	Public    cluster.Key
	Passwords []Password // the current one first
}

// NewIdentity works out the public key.
func NewIdentity(node string, private cluster.Key, passwords []Password) Identity {
	key, _ := ecdh.X25519().NewPrivateKey(private[:]) // any 32 bytes are one
	return Identity{node, cluster.Key(key.PublicKey().Bytes()), passwords}
}

// Proofs returns what shows a peer which passwords the node has. They tell nothing to one who lacks them.
func (id Identity) Proofs() (proofs []cluster.Key) {
	for _, password := range id.Passwords {
		proofs = append(proofs, password.proof(id.Node, id.Public))
	}
	return proofs
}

// Preshared returns the key that the node shares with a peer, or zero if they have no password in common.
// Both get the same: of the passwords that both have, the one that the node with the lower name lists first.
func (id Identity) Preshared(peer string, theirs *cluster.Encryption) (key cluster.Key) {
	if theirs == nil {
		return key
	}
	best := -1
	for _, password := range id.Passwords {
		proof := password.proof(peer, theirs.PublicKey)
		rank := slices.IndexFunc(theirs.Proofs, func(p cluster.Key) bool { return hmac.Equal(p[:], proof[:]) })
		if rank >= 0 && (best < 0 || (peer < id.Node && rank < best)) {
			key, best = password.preshared(id.Public, theirs.PublicKey), rank
		}
	}
	return key
}
