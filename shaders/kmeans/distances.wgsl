// Computes the exact distance of each row in a range from its partner, which is one vector of `queries`. A team of
// threads takes a row, and the workgroups stride over the rows.
//
// The including shader declares:
//   params.first_row, params.row_count   the range of rows
//   params.width                         vec4s in a row
//   partner(row)                         the partner's number, or NO_PARTNER to skip the row
//   on_distance(row, distance)           what to do with the result

// include common/pair

const NO_PARTNER = 0xffffffffu;

fn partner_if_any(row: u32) -> u32 {
    return select(NO_PARTNER, partner(min(row, params.row_count - 1u)), row < params.row_count);
}

fn row_distances(thread: u32, group: u32, groups: u32) {
    var step = 0u;
    for (var base = group * TEAMS; base < params.row_count; base += groups * TEAMS) {
        let row = base + thread / LANES;
        let other = partner_if_any(row);
        var part = Sums();
        if other != NO_PARTNER {
            part = lane_sum(other * params.width, (params.first_row + row) * params.width, params.width, thread % LANES);
        }
        share_part(step, thread, part);
        if thread < TEAMS && partner_if_any(base + thread) != NO_PARTNER {
            on_distance(base + thread, distance_from(team_sum(step, thread)));
        }
        step++;
    }
}
