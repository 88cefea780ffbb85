// Describes `list_queries`, which group_by_list.wgsl fills. The including shader declares params.n_list.
//
// A query's best few probes are near, and its others are far. A group is the probes of one kind that go to one list.
// The array starts as zeros, and ends up with these parts:
//   1 word           how many words of places have been allocated
//   2 n_list words   each group's count of queries
//   2 n_list words   the word at which each group's places end
//   the kinds        two bits for each query and list: the kind of the query's probe of that list, or 0 for none
//   the places       two words each: a query's number, and the high half of its probe's key

const FAR = 1u;
const NEAR = 2u;
const KINDS_PER_WORD = 16u;

fn group_of(list_number: u32, kind: u32) -> u32 {
    return 2u * list_number + kind - FAR;
}

fn count_word(group: u32) -> u32 {
    return 1u + group;
}

fn end_word(group: u32) -> u32 {
    return 1u + 2u * params.n_list + group;
}

fn kind_word(query: u32, list_number: u32) -> u32 {
    let words_per_query = (params.n_list + KINDS_PER_WORD - 1u) / KINDS_PER_WORD;
    return 1u + 4u * params.n_list + query * words_per_query + list_number / KINDS_PER_WORD;
}

fn kind_shift(list_number: u32) -> u32 {
    return 2u * (list_number % KINDS_PER_WORD);
}
