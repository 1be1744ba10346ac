package ipam

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"weave-cni/internal/failpoint"
)

const (
	recordVersion = 1
	maxRecordSize = 64 << 10
)

// A record is the immutable file that says who holds a lease. It sits in its
// attachment's slot under the lease's id, from before the first commit until
// after the last address is given back.
type record struct {
	Version uint64 `json:"version"`
	Lease
	// The reservation of each address, so that anyone can finish the commit.
	Nonces []owner `json:"nonces"`

	id     owner
	slot   slot
	name   string
	damage error // if set, only id (perhaps), slot and name are known
}

func (s *Store) leaseSlot(a Attachment) slot {
	sum := sha256.Sum256([]byte(a.Network + "\x00" + a.ContainerID + "\x00" + a.IfName))
	return slot(filepath.Join(s.leasesDir(), hex.EncodeToString(sum[:16])))
}

func (s *Store) newRecord(holder Holder) *record {
	id := owner(s.random())&^tagMask | tagLent
	if holder.Link != (Link{}) {
		id = id&^tagMask | tagLinked
	}
	return &record{
		Version: recordVersion,
		Lease:   Lease{Holder: holder},
		id:      id,
		slot:    s.leaseSlot(holder.Attachment),
		name:    strconv.FormatUint(uint64(id), 16),
	}
}

func (s *Store) publishRecord(r *record) error {
	data, err := json.Marshal(r)
	if err != nil {
		return fmt.Errorf("encode the lease: %w", err)
	}
	if len(data) >= maxRecordSize || !r.wellFormed() {
		return fmt.Errorf("the lease %w: its addresses or its holder's names are malformed", ErrBadRequest)
	}
	err = s.publish(r.slot, r.name, func(file *os.File) error {
		_, err := file.Write(append(data, '\n'))
		return err
	})
	if err != nil {
		return fmt.Errorf("record the lease: %w", err)
	}
	return nil
}

// readRecord returns the slot's record, or nil if it is empty.
func (s *Store) readRecord(at slot) (*record, error) {
	for {
		name, err := at.occupant()
		if name == "" {
			return nil, err
		}
		r := &record{slot: at, name: name}
		if id, err := strconv.ParseUint(name, 16, 64); err == nil {
			r.id = owner(id)
		}
		switch err := s.load(r); {
		case err == nil:
			return r, nil
		case errors.Is(err, errDamaged):
			return &record{slot: at, name: name, id: r.id, damage: fmt.Errorf("lease record %s: %w", at.file(name), err)}, nil
		case !absent(err): // if it was evicted just now, look again
			return nil, fmt.Errorf("lease record %s: %w", at.file(name), err)
		}
	}
}

func (s *Store) load(r *record) error {
	failpoint.Step("record.load")
	file, err := openStored(r.slot.file(r.name), os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxRecordSize))
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, r); err != nil {
		// A later format need share nothing with this one but the version key.
		var head struct{ Version uint64 }
		if json.Unmarshal(data, &head) != nil || head.Version <= recordVersion {
			return fmt.Errorf("%w: %w", errDamaged, err)
		}
		r.Version = head.Version
	}
	if r.Version > recordVersion {
		return newerFormat(r.Version, recordVersion)
	}
	if !r.wellFormed() || s.leaseSlot(r.Attachment) != r.slot {
		return fmt.Errorf("%w: its contents do not match its name", errDamaged)
	}
	return nil
}

func (r *record) wellFormed() bool {
	return r.Version == recordVersion && r.valid() && r.id.leased() && r.id.linked() == (r.Link != Link{}) &&
		len(r.Addrs) > 0 && len(r.Addrs) <= MaxRanges && len(r.Addrs) == len(r.Nonces) &&
		!slices.ContainsFunc(r.Addrs, func(a netip.Addr) bool { return !plain(a) }) &&
		!slices.ContainsFunc(r.Nonces, func(o owner) bool { return !o.free() })
}

func plain(a netip.Addr) bool { return a.IsValid() && a.Zone() == "" && !a.Is4In6() }

// eachRecord visits every record that exists throughout the call, damaged ones too.
func (s *Store) eachRecord(visit func(*record) error) error {
	slots, err := slotsIn(s.leasesDir())
	if err != nil {
		return err
	}
	for _, slot := range slots {
		r, err := s.readRecord(slot)
		if r != nil {
			err = visit(r)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
