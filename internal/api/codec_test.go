package api

import "testing"

func TestTheCodecWritesIntoTheBufferThatItIsGiven(t *testing.T) {
	t.Parallel()
	message, buffer := Update{Event: Event{Data: &Data{Stdout: []byte("some output")}}}, make([]byte, 0, 1024)
	want, _ := Codec("json").Marshal(message)
	got, err := Codec("json").MarshalAppend(append(buffer, '>'), message)
	if err != nil || string(got) != ">"+string(want) || &got[0] != &buffer[:1][0] {
		t.Errorf("got %q, %v, in a buffer of %d", got, err, cap(got))
	}
}
