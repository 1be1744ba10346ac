package ipam

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// A record is lines of text, so that it can be read with cat and written without reflection:
//
//	weave-lease 1
//	network "weave"
//	container "4f1c..."
//	interface "eth0"
//	pod "default/web"
//	uid "7d0c5e1a-..."
//	sandbox "/run/netns/cni-1b0e..."
//	link 7 4026531840 "vethwepl6esnbna"    (index, namespace, name)
//	address 10.32.0.2 0                    (and its nonce; a line for each)
//	end
const (
	recordMagic   = "weave-lease"
	recordVersion = 1
	maxRecordSize = 64 << 10
)

func (r *record) encode() []byte {
	text := append(make([]byte, 0, 512), recordMagic+" "+strconv.Itoa(recordVersion)...)
	for _, field := range r.textFields() {
		text = strconv.AppendQuoteToASCII(append(text, "\n"+field.key+" "...), *field.value)
	}
	text = strconv.AppendInt(append(text, "\nlink "...), int64(r.Link.Index), 10)
	text = strconv.AppendUint(append(text, ' '), r.Link.Namespace, 10)
	text = strconv.AppendQuoteToASCII(append(text, ' '), r.Link.Name)
	for i, addr := range r.Addrs {
		text = addr.AppendTo(append(text, "\naddress "...))
		text = strconv.AppendUint(append(text, ' '), uint64(r.nonces[i]), 10)
	}
	return append(text, "\nend\n"...)
}

type textField struct {
	key   string
	value *string
}

func (r *record) textFields() [6]textField {
	return [...]textField{
		{"network", &r.Network}, {"container", &r.ContainerID}, {"interface", &r.IfName},
		{"pod", &r.Pod}, {"uid", &r.PodUID}, {"sandbox", &r.Sandbox},
	}
}

// decode fills in r, whose id is known. It skips lines that it does not know.
func (r *record) decode(text string) error {
	head, body, _ := strings.Cut(text, "\n")
	number, isRecord := strings.CutPrefix(head, recordMagic+" ")
	version, err := strconv.ParseUint(number, 10, 64)
	if isRecord && err == nil && version > recordVersion {
		return newerFormat(version, recordVersion)
	}
	if !isRecord || version != recordVersion || !strings.HasSuffix(body, "\nend\n") {
		return fmt.Errorf("%w: its start or its end is missing", errDamaged)
	}
	for line := range strings.SplitSeq(body, "\n") {
		if key, value, _ := strings.Cut(line, " "); r.decodeLine(key, value) != nil {
			return fmt.Errorf("%w: bad line %.100q", errDamaged, line)
		}
	}
	if !r.wellFormed() {
		return fmt.Errorf("%w: its contents do not match its id, or are malformed", errDamaged)
	}
	return nil
}

func (r *record) decodeLine(key, value string) error {
	var errs [3]error
	first, rest, _ := strings.Cut(value, " ")
	switch key {
	case "link":
		namespace, name, _ := strings.Cut(rest, " ")
		r.Link.Index, errs[0] = strconv.Atoi(first)
		r.Link.Namespace, errs[1] = strconv.ParseUint(namespace, 10, 64)
		r.Link.Name, errs[2] = strconv.Unquote(name)
	case "address":
		var addr netip.Addr
		var nonce uint64
		addr, errs[0] = netip.ParseAddr(first)
		nonce, errs[1] = strconv.ParseUint(rest, 10, 64)
		r.Addrs, r.nonces = append(r.Addrs, addr), append(r.nonces, owner(nonce))
	}
	for _, field := range r.textFields() {
		if key == field.key {
			*field.value, errs[0] = strconv.Unquote(value)
		}
	}
	return errors.Join(errs[:]...)
}

func (r *record) wellFormed() bool {
	return r.id.leased() && r.id.linked() == (r.Link != Link{}) && len(r.Addrs) > 0 && len(r.Addrs) <= MaxRanges &&
		!slices.ContainsFunc(r.Addrs, func(a netip.Addr) bool { return !a.IsValid() || a.Zone() != "" || a.Is4In6() }) &&
		!slices.ContainsFunc(r.nonces, func(o owner) bool { return !o.free() })
}
