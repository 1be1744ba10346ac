package nft

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestEditedKeysEqualAPlainSetAndDifferByTheEdits(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var keys Keys
	model := map[string]bool{}
	for round := range 300 {
		before, modelBefore := keys, maps.Clone(model)
		for range random.IntN(100) {
			key, present := Port(uint16(random.IntN(2000))), round < 150 && random.IntN(5) > 0 // chunks split, and then empty
			var changed bool
			if keys, changed = keys.With(key, present); changed != (model[key] != present) {
				t.Fatalf("round %d: changed is %t", round, changed)
			}
			if model[key] = true; !present {
				delete(model, key)
			}
		}
		want := slices.Sorted(maps.Keys(model))
		if !slices.Equal(slices.Collect(keys.All()), want) || keys.Len() != len(want) {
			t.Fatalf("round %d: it has %d keys, want %d", round, keys.Len(), len(want))
		}
		wantRemoved := slices.DeleteFunc(slices.Sorted(maps.Keys(modelBefore)), func(key string) bool { return model[key] })
		wantAdded := slices.DeleteFunc(slices.Clone(want), func(key string) bool { return modelBefore[key] })
		for _, now := range []Keys{keys, KeysOf(want)} {
			if removed, added := difference(before, now); !slices.Equal(removed, wantRemoved) || !slices.Equal(added, wantAdded) {
				t.Fatalf("round %d: %q removed and %q added, want %q and %q", round, removed, added, wantRemoved, wantAdded)
			}
		}
	}
}

func TestAnIntervalEndsJustAfterItsLastValueUnlessThatIsTheTop(t *testing.T) {
	set := Set{Intervals: true, Elements: KeysOf([]string{Interval(Port(1), Port(255)), Interval(Port(256), Port(65535))})}
	if got := set.kernelKeys(); !slices.Equal(got, []string{Port(1), Port(256), Port(256)}) {
		t.Errorf("got %q", got)
	}
}
