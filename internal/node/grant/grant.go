// Package grant reads and writes the grant: the blocks of a cluster's range that
// this node may allocate from. The agent replaces the file whole, and the plugin only reads it.
//
//	weave-grant 1
//	gateway 10.32.0.1/12    (with the range's prefix length; starts the lines of one Share)
//	block 10.32.0.0/26
//	avoid 10.32.0.5
//	exhausted
//	fixed-range 10.47.0.0/16
//	fixed 10.47.0.5 NAMESPACE/POD UID
//	taken 10.47.0.6 WHO HAS IT
//	end
package grant

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"weave-cni/internal/node/settings"
	"weave-cni/internal/safefile"
	"weave-cni/ipam"
)

// Path is on tmpfs, so a reboot removes the grant.
const Path = settings.DefaultDataDir + "/grant"

const (
	magic         = "weave-grant"
	formatVersion = 1
	maxSize       = 1 << 20
)

// A Share is the node's part of one range.
type Share struct {
	Gateway   netip.Prefix // with the range's prefix length
	Blocks    []netip.Prefix
	Avoid     []netip.Addr // in the blocks, but held by foreign pods
	Exhausted bool         // the cluster has no block left to claim

	FixedRange netip.Prefix // zero if there is none
	Fixed      []Fixed
}

// A Grant has a share for each family.
type Grant []Share

// Range returns the cluster's range.
func (s Share) Range() netip.Prefix { return s.Gateway.Masked() }

// Find returns the share of the range that addr is in.
func (g Grant) Find(addr netip.Addr) (Share, bool) {
	for _, s := range g {
		if s.Gateway.Contains(addr) {
			return s, true
		}
	}
	return Share{}, false
}

// Block returns the granted block that addr is in, or the zero prefix. A fixed address is a block of one.
func (g Grant) Block(addr netip.Addr) netip.Prefix {
	s, _ := g.Find(addr)
	if i := slices.IndexFunc(s.Blocks, func(b netip.Prefix) bool { return b.Contains(addr) }); i >= 0 {
		return s.Blocks[i]
	} else if s.FindFixed(addr).Pod != "" {
		return netip.PrefixFrom(addr, addr.BitLen())
	}
	return netip.Prefix{}
}

// Within returns the parts of r that lie in the share's blocks.
func (s Share) Within(r ipam.Range) (parts ipam.Pool) {
	for _, block := range s.Blocks {
		part := ipam.Range{Subnet: s.Range(), First: block.Addr(), Last: LastAddr(block), Gateway: s.Gateway.Addr()}
		if !part.Overlaps(r) {
			continue
		}
		if part.First.Less(r.First) {
			part.First = r.First
		}
		if r.Last.Less(part.Last) {
			part.Last = r.Last
		}
		parts = append(parts, part)
	}
	return parts
}

// LastAddr returns the highest address of a prefix.
func LastAddr(prefix netip.Prefix) netip.Addr {
	bytes := prefix.Addr().AsSlice()
	for i := range bytes {
		bytes[i] |= 0xff >> min(8, max(0, prefix.Bits()-8*i))
	}
	addr, _ := netip.AddrFromSlice(bytes)
	return addr
}

// Load reads the grant. A node without the file has an empty one.
func Load() (Grant, error) {
	data, err := safefile.Read(Path, maxSize)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the node's grant: %w", err)
	}
	g, err := parse(string(data))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", Path, err)
	}
	return g, nil
}

// Save replaces the file, unless it has this content already.
func (g Grant) Save() error {
	text := g.String()
	old, _ := safefile.Read(Path, maxSize)
	if string(old) == text {
		return nil
	}
	const draft = Path + ".new"
	err := os.MkdirAll(filepath.Dir(Path), 0o700)
	if err == nil {
		err = os.WriteFile(draft, []byte(text), 0o600)
	}
	if err == nil {
		err = os.Rename(draft, Path)
	}
	if err != nil {
		return fmt.Errorf("write the node's grant: %w", err)
	}
	return nil
}

// Remove withdraws all blocks.
func Remove() error { return os.Remove(Path) }

// String returns the stored format.
func (g Grant) String() string {
	lines := []string{magic + " " + strconv.Itoa(formatVersion)}
	for _, s := range g {
		lines = append(lines, "gateway "+s.Gateway.String())
		for _, block := range s.Blocks {
			lines = append(lines, "block "+block.String())
		}
		for _, addr := range s.Avoid {
			lines = append(lines, "avoid "+addr.String())
		}
		if s.Exhausted {
			lines = append(lines, "exhausted")
		}
		if s.FixedRange.IsValid() {
			lines = append(lines, "fixed-range "+s.FixedRange.String())
		}
		for _, fixed := range s.Fixed {
			lines = append(lines, fixed.line())
		}
	}
	return strings.Join(lines, "\n") + "\nend\n"
}

func parse(text string) (g Grant, err error) {
	head, body, _ := strings.Cut(text, "\n")
	number, isGrant := strings.CutPrefix(head, magic+" ")
	version, _ := strconv.Atoi(number)
	if isGrant && version > formatVersion {
		return nil, fmt.Errorf("format version %d %w %d; install the newer release again", version, settings.ErrNewer, formatVersion)
	}
	if !isGrant || version != formatVersion || !strings.HasSuffix(text, "\nend\n") {
		return nil, errors.New("its start or its end is missing; the agent will write it again")
	}
	for line := range strings.SplitSeq(body, "\n") {
		key, value, _ := strings.Cut(line, " ")
		if key == "gateway" {
			g = append(g, Share{})
		}
		if len(g) > 0 && !g[len(g)-1].parseLine(key, value) {
			return nil, fmt.Errorf("bad line %.100q; the agent will write it again", line)
		}
	}
	return g, nil
}

// parseLine skips keys that it does not know.
func (s *Share) parseLine(key, value string) (ok bool) {
	switch key {
	case "gateway":
		s.Gateway, _ = netip.ParsePrefix(value)
		return s.Gateway.IsValid()
	case "block":
		block, _ := netip.ParsePrefix(value)
		s.Blocks = append(s.Blocks, block)
		return block == block.Masked() && s.Gateway.Contains(block.Addr()) && block.Bits() >= s.Gateway.Bits()
	case "avoid":
		addr, _ := netip.ParseAddr(value)
		s.Avoid = append(s.Avoid, addr)
		return s.Gateway.Contains(addr)
	case "exhausted":
		s.Exhausted = true
	case "fixed-range":
		s.FixedRange, _ = netip.ParsePrefix(value)
		return s.Gateway.Overlaps(s.FixedRange)
	case "fixed", "taken":
		s.Fixed = append(s.Fixed, parseFixedLine(key, value))
		return s.Gateway.Contains(s.Fixed[len(s.Fixed)-1].Addr)
	}
	return true
}
