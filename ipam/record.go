package ipam

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"weave-cni/internal/failpoint"
)

// A record is the immutable file that says who holds a lease. It sits in its
// attachment's slot under the lease's id, from before the first commit until
// after the last address is given back.
type record struct {
	Lease
	nonces []owner // the reservation of each address, so that anyone can finish the commit

	id     owner
	slot   slot
	name   string
	damage error // if set, only id (perhaps), slot and name are known

	lastMAC net.HardwareAddr // to note when the lease ends; not stored
}

func (s *Store) leaseSlot(a Attachment) slot {
	sum := sha256.Sum256([]byte(a.Network + "\x00" + a.ContainerID + "\x00" + a.IfName))
	return slot(filepath.Join(s.leasesDir(), hex.EncodeToString(sum[:16])))
}

func (s *Store) newRecord(holder Holder) *record {
	id := owner(s.random())&^tagMask | tagUnlinked
	if holder.Link != (Link{}) {
		id = id&^tagMask | tagLinked
	}
	return &record{
		Lease: Lease{Holder: holder},
		id:    id,
		slot:  s.leaseSlot(holder.Attachment),
		name:  id.fileName(),
	}
}

func (o owner) fileName() string { return strconv.FormatUint(uint64(o), 16) }

func (s *Store) publishRecord(r *record) error {
	data := r.encode()
	if len(data) >= maxRecordSize || !r.wellFormed() {
		return fmt.Errorf("the lease %w: its addresses are malformed, or its holder's names too long", ErrBadRequest)
	}
	if err := s.publish(r.slot, r.name, writeData(data)); err != nil {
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
	file, _, err := openStored(r.slot.file(r.name), os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxRecordSize))
	if err == nil {
		err = r.decode(string(data))
	}
	if err == nil && s.leaseSlot(r.Attachment) != r.slot {
		return fmt.Errorf("%w: it is another attachment's", errDamaged)
	}
	return err
}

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
