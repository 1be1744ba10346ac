package policy

import (
	"crypto/sha256"
	"encoding/hex"
	"strconv"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/nft"
)

// A set is named after what defines it, so rules share it, and a change to a pod edits only elements, never a rule.

func digest(parts ...string) string {
	var text []byte
	for _, part := range parts {
		text = append(append(strconv.AppendInt(text, int64(len(part)), 10), ':'), part...)
	}
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:10])
}

func chainName(kind, object string) string {
	const longest = 200 // the kernel's limit is 255
	name := kind + "/" + object
	if len(name) > longest {
		name = name[:longest] + "/" + digest(name)
	}
	return name
}

func addSet(t nft.Table, name string, elements []string, key ...nft.Field) string {
	t.Sets[name] = nft.Set{Key: key, Elements: nft.KeysOf(elements)}
	return name
}

func selectorText(s cluster.Selector) string {
	var text []byte
	for _, r := range s {
		text = strconv.AppendQuote(strconv.AppendBool(text, r.Not), r.Key)
		for _, value := range r.Values {
			text = strconv.AppendQuote(text, value)
		}
	}
	return string(text)
}
