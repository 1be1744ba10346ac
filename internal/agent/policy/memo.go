package policy

// A memo keeps the values that have been asked for since the last sweep but one.
type memo[K comparable, V any] struct{ now, before map[K]V }

func (m *memo[K, V]) get(key K, compute func() V) V {
	value, known := m.now[key]
	if known {
		return value
	}
	if value, known = m.before[key]; !known {
		value = compute()
	}
	if m.now == nil {
		m.now = map[K]V{}
	}
	m.now[key] = value
	return value
}

func (m *memo[K, V]) sweep() { m.before, m.now = m.now, nil }
