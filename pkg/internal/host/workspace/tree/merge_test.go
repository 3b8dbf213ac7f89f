package tree

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestMerge(t *testing.T) {
	const conflict = "!"
	for _, c := range [][4]string{
		{"a b c ", "A b c ", "a b C ", "A b C "},
		{"a b c", "A b c", "a b c d", "A b c d"},
		{"a b c ", "A b c ", "a b c", "A b c"},
		{"a b c d e ", "A b c d E ", "A b C d e ", "A b C d E "},
		{"a b c ", "x a b c ", "a b c y ", "x a b c y "},
		{"a b c ", "b c ", "a b ", "b "},
		{"", "a ", "a ", "a "},
		{"", "a ", "b ", conflict},
		{"a b c ", "a X c ", "a Y c ", conflict},
		{"a b c ", "A b c ", "a B c ", conflict},
		{"a b c ", "a x b c ", "a y b c ", conflict},
		{"a b c ", "", "a B c ", conflict},
	} {
		text := func(i int) []byte { return []byte(strings.ReplaceAll(c[i], " ", "\n")) }
		for _, sides := range [][2]int{{1, 2}, {2, 1}} {
			if got, ok := Merge(text(0), text(sides[0]), text(sides[1])); ok != (c[3] != conflict) || ok && string(got) != string(text(3)) {
				t.Errorf("%q: got %q, %v", c, got, ok)
			}
		}
	}
}

func TestEditsInDifferentPlacesAllArriveOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 300 {
		// texts are the base, the two sides, and both.
		var texts [4]strings.Builder
		for i := range random.IntN(300) {
			before := fmt.Sprintf("func f%d() {\n\tx\n}\n", i)
			after := []string{"", before + "\tmore\n", "-- " + before, "@@ -1,1 +1,1 @@\n", "\\ x\n"}[random.IntN(5)]
			side := random.IntN(5) + 1
			for j := range texts {
				text := before
				if side <= 2 && (j == side || j == 3) {
					text = after
				}
				fmt.Fprintf(&texts[j], "// %d\n%s", i, text)
			}
		}
		base, ours, theirs, want := []byte(texts[0].String()), []byte(texts[1].String()), []byte(texts[2].String()), []byte(texts[3].String())
		got, ok := Merge(base, ours, theirs)
		again, stillOK := Merge(base, got, theirs)
		if !ok || !stillOK || !slices.Equal(got, want) || !slices.Equal(again, want) {
			t.Fatalf("%v, %v: base %q\nours %q\ntheirs %q\ngot %q", ok, stillOK, base, ours, theirs, got)
		}
	}
}
