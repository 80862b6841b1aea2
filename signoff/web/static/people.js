// Who a request is open to, whom it waits for, and why nobody can approve it.

import { names } from "./format.js";
import { t } from "./words.js";

/** A place that is null is for anyone. */
const listed = (place, user = t("the requester")) =>
  place
    ? [
        ...place.names,
        ...place.groups.map((group) => t("group {group}", { group })),
        ...(place.requester ? [user] : []),
      ]
    : [t("any approver")];

function who(place) {
  const all = listed(place);
  return all.length > 1 ? t("one of ({names})", { names: names(all) }) : (all[0] ?? t("nobody"));
}

const both = (parts) => parts.reduce((a, b) => t("{a} and {b}", { a, b }));

export const openTo = (places, user) =>
  names([...new Set(places.flatMap((place) => listed(place, user ?? undefined)))]);

export function waitsFor({ waits_for, missing, signers }) {
  if (!missing) return t("Waits for one of its signers to approve it again");
  if (!waits_for?.places.length) return t("Signatures still needed: {missing}", { missing });
  const wanted = waits_for.places.map(who);
  const said = { missing, who: missing < wanted.length ? wanted.join(t(" or ")) : both(wanted) };
  const [first, more] =
    missing > 1
      ? [
          t("Waits for {missing} signatures from {who}", said),
          t("Waits for {missing} more signatures from {who}", said),
        ]
      : [
          t("Waits for 1 signature from {who}", said),
          t("Waits for 1 more signature from {who}", said),
        ];
  const standIns = waits_for.stand_ins.map((each) => t("; {who} may stand in", { who: who(each) }));
  return [signers.length ? more : first, ...standIns].join("");
}

export function whyNobody({ needs, aside }) {
  const counted = (need) =>
    need.count > 1 ? t("{count} from {who}", { count: need.count, who: who(need) }) : who(need);
  return [
    needs.length
      ? t("There are too few people to approve this: it needs {who}.", {
          who: both(needs.map(counted)),
        })
      : t("No other approver is known who could approve this."),
    aside.map((name) => t(" {name} asked for it, and so does not count.", { name })),
  ];
}
