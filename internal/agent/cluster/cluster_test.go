package cluster

import "testing"

func TestAStoreReportsOnlyRealChanges(t *testing.T) {
	var store Store[Node]
	notified := 0
	store.Subscribe(func() { notified++ })
	store.Set("absent", nil)
	store.Set("a", &Node{Name: "a"})
	store.Set("a", &Node{Name: "a"})
	list, byName := store.List(), store.ByName()
	store.Set("a", nil)
	if notified != 2 || store.Version() != 2 || store.Get("a") != nil || len(store.List())+len(store.ByName()) != 0 {
		t.Errorf("notified %d times, at version %d, with %v", notified, store.Version(), store.List())
	}
	if len(list) != 1 || byName["a"] == nil {
		t.Errorf("the deletion changed what a reader held: %v %v", list, byName)
	}
}

func TestSelectorsMatchAsKubernetesDoes(t *testing.T) {
	labels := map[string]string{"role": "web"}
	for name, c := range map[string]struct {
		selector Selector
		want     bool
	}{
		"empty":               {nil, true},
		"nothing":             {Nothing, false},
		"In":                  {Selector{{Key: "role", Values: []string{"db", "web"}}}, true},
		"NotIn":               {Selector{{Key: "role", Values: []string{"web"}, Not: true}}, false},
		"NotIn, with no such": {Selector{{Key: "tier", Values: []string{"web"}, Not: true}}, true},
		"DoesNotExist":        {Selector{{Key: "role", Not: true}}, false},
		"one of two":          {Selector{{Key: "role"}, {Key: "tier"}}, false},
	} {
		if got := c.selector.Matches(LabelsOf(labels)); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
