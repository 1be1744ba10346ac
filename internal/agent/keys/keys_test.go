package keys

import (
	"encoding/hex"
	"strings"
	"testing"

	"weave-cni/internal/agent/cluster"
)

func identity(node string, passwords string) Identity {
	var stretched []Password
	for _, letter := range []byte(passwords) {
		stretched = append(stretched, Password{cluster.Key{letter}})
	}
	return NewIdentity(node, cluster.Key{1: node[0]}, stretched)
}

func published(id Identity) *cluster.Encryption {
	return &cluster.Encryption{PublicKey: id.Public, Proofs: id.Proofs()}
}

// Nodes of different releases must agree on these. The values are from the argon2 and openssl programs.
func TestTheDerivationNeverChanges(t *testing.T) {
	password := Stretch("hunter2", "00000000-0000-0000-0000-000000000000")
	proof, preshared := password.proof("node1", cluster.Key{1}), password.preshared(cluster.Key{2}, cluster.Key{1})
	for want, got := range map[string]cluster.Key{
		"b25a02ce06d61a8a2d98158bd30ff3632cae7f319d773f0f984da61175328657": password.stretched,
		"bd85af24252ccab72db727e791ecebd498c64281643738cdcead9674113444d6": proof,
		"694e4a7a47d6823dbb1f88eaa6535c134672ddee294ac706afc14a8e54d0c825": preshared,
	} {
		if hex.EncodeToString(got[:]) != want {
			t.Errorf("got %x, want %s", got, want)
		}
	}
}

func TestBothEndsGetOneKeyIfAndOnlyIfTheyShareAPassword(t *testing.T) {
	all := []string{"x", "y", "xy", "yx", "xz", "zy"}
	for _, ours := range all {
		for _, theirs := range all {
			a, b := identity("a", ours), identity("b", theirs)
			key := a.Preshared("b", published(b))
			if key != b.Preshared("a", published(a)) || key.IsZero() == strings.ContainsAny(ours, theirs) {
				t.Errorf("with the passwords %s and %s: got %x", ours, theirs, key)
			}
		}
	}
}

func TestTheCurrentPasswordWinsOverThePrevious(t *testing.T) {
	with := func(passwords string) cluster.Key {
		return identity("a", passwords).Preshared("b", published(identity("b", passwords)))
	}
	if with("xy") != with("x") {
		t.Error("the key is not that of the current password")
	}
}

func TestAProofHoldsOnlyForItsNodeAndKey(t *testing.T) {
	a, swapped := identity("a", "x"), published(identity("b", "x"))
	if !a.Preshared("c", swapped).IsZero() {
		t.Error("another node can use b's annotation")
	}
	swapped.PublicKey = identity("c", "").Public
	if !a.Preshared("b", swapped).IsZero() {
		t.Error("b's key can be swapped")
	}
}
