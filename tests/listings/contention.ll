define ptx_kernel void @contention(i64 %out) {
entry:
  %0 = call i32 @softwarp.thread.index.x()  ; contention.ptx:12
  %1 = inttoptr i64 %out to ptr addrspace(1)  ; contention.ptx:13
  %2 = atomicrmw add ptr addrspace(1) %1, i32 %0 syncscope("device") monotonic, align 4  ; contention.ptx:13
  %3 = add i64 %out, 4  ; contention.ptx:14
  %4 = inttoptr i64 %3 to ptr addrspace(1)  ; contention.ptx:14
  %5 = atomicrmw uinc_wrap ptr addrspace(1) %4, i32 99 syncscope("device") monotonic, align 4  ; contention.ptx:14
  %6 = add i64 %out, 8  ; contention.ptx:15
  %7 = inttoptr i64 %6 to ptr addrspace(1)  ; contention.ptx:15
  %8 = atomicrmw fadd ptr addrspace(1) %7, float 5.000000e-01 syncscope("device") monotonic, align 4  ; contention.ptx:15
  %9 = fadd float %8, 5.000000e-01  ; contention.ptx:15
  %10 = bitcast float %8 to i32  ; contention.ptx:15
  %11 = and i32 %10, 2139095040  ; contention.ptx:15
  %12 = icmp eq i32 %11, 0  ; contention.ptx:15
  %13 = and i32 %10, -2147483648  ; contention.ptx:15
  %14 = select i1 %12, i32 %13, i32 %10  ; contention.ptx:15
  %15 = bitcast i32 %14 to float  ; contention.ptx:15
  %16 = fadd float %15, 5.000000e-01  ; contention.ptx:15
  %17 = bitcast float %16 to i32  ; contention.ptx:15
  %18 = and i32 %17, 2139095040  ; contention.ptx:15
  %19 = icmp eq i32 %18, 0  ; contention.ptx:15
  %20 = and i32 %17, -2147483648  ; contention.ptx:15
  %21 = select i1 %19, i32 %20, i32 %17  ; contention.ptx:15
  %22 = bitcast i32 %21 to float  ; contention.ptx:15
  %23 = fcmp one float %9, %22  ; contention.ptx:15
  br i1 %23, label %24, label %28  ; contention.ptx:15
24:
  %25 = bitcast float %9 to i32  ; contention.ptx:15
  %26 = cmpxchg ptr addrspace(1) %7, i32 %25, i32 %21 syncscope("device") monotonic monotonic, align 4  ; contention.ptx:15
  %27 = extractvalue { i32, i1 } %26, 0  ; contention.ptx:15
  br label %28  ; contention.ptx:15
28:
  %29 = add i64 %out, 12  ; contention.ptx:17
  %30 = inttoptr i64 %29 to ptr addrspace(1)  ; contention.ptx:17
  %31 = load atomic i32, ptr addrspace(1) %30 syncscope("device") monotonic, align 4  ; contention.ptx:17
  br label %32  ; contention.ptx:17
32:
  %33 = phi i32 [ %31, %28 ], [ %60, %32 ]
  %34 = trunc i32 %33 to i16  ; contention.ptx:17
  %35 = lshr i32 %33, 16  ; contention.ptx:17
  %36 = trunc i32 %35 to i16  ; contention.ptx:17
  %37 = bitcast i16 %34 to half  ; contention.ptx:17
  %38 = fpext half %37 to float  ; contention.ptx:17
  %39 = fpext half 0xH3C00 to float  ; contention.ptx:17
  %40 = fadd float %38, %39  ; contention.ptx:17
  %41 = fptrunc float %40 to half  ; contention.ptx:17
  %42 = bitcast half %41 to i16  ; contention.ptx:17
  %43 = and i16 %42, 32767  ; contention.ptx:17
  %44 = icmp ugt i16 %43, 31744  ; contention.ptx:17
  %45 = select i1 %44, i16 32767, i16 %42  ; contention.ptx:17
  %46 = bitcast i16 %36 to half  ; contention.ptx:17
  %47 = fpext half %46 to float  ; contention.ptx:17
  %48 = fpext half 0xH4000 to float  ; contention.ptx:17
  %49 = fadd float %47, %48  ; contention.ptx:17
  %50 = fptrunc float %49 to half  ; contention.ptx:17
  %51 = bitcast half %50 to i16  ; contention.ptx:17
  %52 = and i16 %51, 32767  ; contention.ptx:17
  %53 = icmp ugt i16 %52, 31744  ; contention.ptx:17
  %54 = select i1 %53, i16 32767, i16 %51  ; contention.ptx:17
  %55 = zext i16 %45 to i32  ; contention.ptx:17
  %56 = zext i16 %54 to i32  ; contention.ptx:17
  %57 = shl i32 %56, 16  ; contention.ptx:17
  %58 = or i32 %55, %57  ; contention.ptx:17
  %59 = cmpxchg ptr addrspace(1) %30, i32 %33, i32 %58 syncscope("device") monotonic monotonic, align 4  ; contention.ptx:17
  %60 = extractvalue { i32, i1 } %59, 0  ; contention.ptx:17
  %61 = icmp ne i32 %60, %33  ; contention.ptx:17
  br i1 %61, label %32, label %62  ; contention.ptx:17
62:
  br label %lock  ; contention.ptx:17
lock:
  %63 = add i64 %out, 16  ; contention.ptx:19
  %64 = inttoptr i64 %63 to ptr addrspace(1)  ; contention.ptx:19
  %65 = cmpxchg ptr addrspace(1) %64, i32 0, i32 1 syncscope("device") acquire acquire, align 4  ; contention.ptx:19
  %66 = extractvalue { i32, i1 } %65, 0  ; contention.ptx:19
  %67 = icmp ne i32 %66, 0  ; contention.ptx:20
  br i1 %67, label %lock, label %68  ; contention.ptx:21
68:
  %69 = add i64 %out, 20  ; contention.ptx:22
  %70 = inttoptr i64 %69 to ptr addrspace(1)  ; contention.ptx:22
  %71 = load i32, ptr addrspace(1) %70, align 4  ; contention.ptx:22
  %72 = add i32 %71, 3  ; contention.ptx:23
  %73 = add i64 %out, 20  ; contention.ptx:24
  %74 = inttoptr i64 %73 to ptr addrspace(1)  ; contention.ptx:24
  store i32 %72, ptr addrspace(1) %74, align 4  ; contention.ptx:24
  %75 = add i64 %out, 16  ; contention.ptx:25
  %76 = inttoptr i64 %75 to ptr addrspace(1)  ; contention.ptx:25
  store atomic i32 0, ptr addrspace(1) %76 syncscope("device") release, align 4  ; contention.ptx:25
  ret void  ; contention.ptx:26
}

declare i32 @softwarp.thread.index.x()
